"""The declaration of every option of a round."""

from collections.abc import Sequence
from typing import Annotated, Literal

from perfrec_env.catalog.publishing import PublishingOptions
from perfrec_env.creators.bandit import BanditOptions
from perfrec_env.creators.best_response import BestResponseOptions
from perfrec_env.creators.entry import EntryOptions
from perfrec_env.creators.exit import ExitOptions
from perfrec_env.creators.follow_audience import FollowAudienceOptions
from perfrec_env.creators.random_mixture import RandomMixtureOptions
from perfrec_env.metrics.welfare import WelfareOptions
from perfrec_env.options import Array, Option
from perfrec_env.relevance.labels import RelevanceOptions
from perfrec_env.types import Behaviour, Creators, DiversityFn, Ranker, Update
from perfrec_env.users.boredom import BoredomOptions
from perfrec_env.users.clicks import ClickOptions
from perfrec_env.users.drift import DriftOptions
from perfrec_env.users.sample_feedback import SampleOptions

_MAX_REWARD_WEIGHT = 1e6


class RuleOptions(
    BestResponseOptions,
    BanditOptions,
    FollowAudienceOptions,
    RandomMixtureOptions,
    WelfareOptions,
    SampleOptions,
    ClickOptions,
    ExitOptions,
    EntryOptions,
    PublishingOptions,
    DriftOptions,
    BoredomOptions,
    RelevanceOptions,
    total=False,
):
    """The options of a round, including those of the built-in behaviours."""

    k: Annotated[int, Option(10, "The slate size, limited to a list's length.", minimum=1, maximum=10**9)]
    horizon: Annotated[int, Option(10, "The number of rounds in an episode.", minimum=1, maximum=10**6)]
    alpha: Annotated[
        float | Array,
        Option(0.5, "The creators' cost of change. inf freezes them.", infinite=True, per="item"),
    ]
    diversity_weight: Annotated[
        float | Array,
        Option(1.0, "λ, the reward's coefficient for diversity.", maximum=_MAX_REWARD_WEIGHT, per="env"),
    ]
    relevance_weight: Annotated[
        float, Option(0.0, "The reward's coefficient for relevance.", maximum=_MAX_REWARD_WEIGHT)
    ]
    reward: Annotated[
        str,
        Option(
            "paper",
            '"paper" is NDCG + λ·diversity, and "useful" is DCG relative to maximal labels + λ·useful '
            "diversity. The name of any metric makes that metric the reward.",
        ),
    ]
    reward_ndcg: Annotated[
        Literal["after", "before"],
        Option("after", 'Whether NDCG is rewarded "after" or "before" the response, as in Eq. 10.'),
    ]
    creators: Annotated[
        str | Creators | None,
        Option(
            "best_response",
            'The creator model: "best_response", "gradient", "better_response", "menu", "bandit", '
            '"follow_audience", "drawn" or a function.',
        ),
    ]
    creator_signal: Annotated[
        Literal["embeddings", "preferences", "slate"] | None,
        Option(
            None,
            'What each user contributes to an item\'s audience: their row of the action ("embeddings"), '
            'their true "preferences", or the rank-discounted mean of their "slate". None is "embeddings" '
            'for embedding actions, and otherwise "preferences".',
        ),
    ]
    feedback: Annotated[
        str, Option("sample", 'The labels that are revealed: a random "sample", those "shown", or "clicks".')
    ]
    action: Annotated[
        Literal["embeddings", "scores", "slates"],
        Option(
            "embeddings",
            '"embeddings" for users, "scores" for their candidates, or "slates" of items on a full catalog.',
        ),
    ]
    ranker: Annotated[str | Ranker, Option("top_k", "What turns scores into slates: a name or a function.")]
    diversity_fn: Annotated[
        str | DiversityFn, Option("cosine", 'The diversity measure: "cosine", "beta_entropy" or a function.')
    ]
    updates: Annotated[Sequence[Update], Option((), "Your own functions to run after scoring.")]
    behaviours: Annotated[
        Sequence[str | type[Behaviour]], Option((), 'Your own Behaviour classes, or "module:Class" names.')
    ]
