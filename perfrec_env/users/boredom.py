"""Users who become bored of a topic, by the rule of SARDINE (Deffayet et al. 2024)."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict, override

import torch

from perfrec_env.metrics.accuracy import compute_ideal_dcg
from perfrec_env.ops import edges, masks, selection
from perfrec_env.options import Option
from perfrec_env.state import Outcome, State
from perfrec_env.types import Behaviour, Rules
from perfrec_env.users.clicks import Clicks
from perfrec_env.users.relevance import label_edges

_HISTORY_LENGTH = 10
"""The number of recent clicks that are kept for each user."""
_WINDOW_ROUNDS = 5
"""The number of rounds for which a click counts, and for which boredom lasts."""


class BoredomOptions(TypedDict, total=False):
    """The options of boredom."""

    boredom: Annotated[
        bool | Literal["topic"],
        Option(
            False, "A bored user's preferences count as zero; with \"topic\", only that topic's feature does."
        ),
    ]
    boredom_threshold: Annotated[
        int,
        Option(
            5,
            "The number of recent clicks on one topic that bore a user.",
            minimum=1,
            maximum=_HISTORY_LENGTH,
        ),
    ]


class Boredom(Behaviour):
    """Makes a user bored for five rounds after `boredom_threshold` recent clicks on one topic.

    An item's topic is its largest feature. A click is recent if it is among the user's latest ten and from
    the last five rounds.
    """

    options: BoredomOptions
    enabled_by = "boredom=True or boredom='topic'"

    @override
    def is_on(self) -> bool:
        is_enabled = bool(self.options["boredom"])
        slate_size = dict(self.options)["k"]
        assert isinstance(slate_size, int)
        max_clicks = _WINDOW_ROUNDS * slate_size
        if is_enabled and self.options["boredom_threshold"] > max_clicks:
            raise ValueError(
                f"boredom has no effect with boredom_threshold={self.options['boredom_threshold']} and "
                f"k={slate_size}, which allows {max_clicks} recent clicks. Lower the threshold."
            )
        return is_enabled

    @override
    def get_dependencies(self) -> Sequence[type[Behaviour]]:
        return (Clicks,)

    @override
    def start(self, state: State, rules: Rules) -> State:
        batched_state = state.expand_to_batch()
        topics = state.candidates.new_zeros(*batched_state.slate_sizes.shape, _HISTORY_LENGTH)
        timers = state.candidates.new_zeros(batched_state.preferences.shape)
        # An age of `_WINDOW_ROUNDS` marks an empty entry of the history.
        return state.remember(click_topics=topics, click_ages=topics + _WINDOW_ROUNDS, boredom_timers=timers)

    @override
    def update(self, state: State, outcome: Outcome, rules: Rules) -> State:
        memory = state.memory
        item_topics = outcome.features.argmax(-1)
        shown_topics = edges.gather_item_values(item_topics, outcome.gather_shown(outcome.candidates))
        shown_ages = _WINDOW_ROUNDS * ~memory["clicks"]
        # The history holds the latest click first. Within a round, the latest is the lowest on the slate.
        topics = torch.cat([shown_topics.flip(-1), memory["click_topics"]], -1)
        ages = torch.cat([shown_ages.flip(-1), memory["click_ages"] + 1], -1)
        # With equal scores, the top k are the first k valid entries.
        recent_indices = selection.top_k_indices(
            torch.zeros_like(ages), ages < _WINDOW_ROUNDS, _HISTORY_LENGTH
        )
        is_recent = recent_indices >= 0
        topics = edges.take_along_rows(topics, recent_indices.clamp_min(0))
        ages = torch.where(
            is_recent, edges.take_along_rows(ages, recent_indices.clamp_min(0)), _WINDOW_ROUNDS
        )

        timers = (memory["boredom_timers"] - 1).clamp_min(0)
        clicks_per_topic = edges.scatter_add(is_recent.long(), topics, timers.shape[-1])
        becomes_bored = (clicks_per_topic >= self.options["boredom_threshold"]) & (timers == 0)
        timers = torch.where(becomes_bored, _WINDOW_ROUNDS, timers)
        return state.remember(click_topics=topics, click_ages=ages, boredom_timers=timers)

    @override
    def label(self, state: State, rules: Rules) -> State:
        is_bored = state.memory["boredom_timers"] > 0
        if self.options["boredom"] != "topic":
            is_bored = is_bored.any(-1, keepdim=True)
        preferences = state.preferences * ~is_bored
        labels = label_edges(rules.relevance_fn, state.features, preferences, state.candidates)
        labels = masks.apply_mask(labels, state.start_mask)
        # Every order is ideal for a bored user. Keeping the higher ideal DCG stops boredom from raising NDCG.
        ideal_dcg = torch.maximum(state.ideal_dcg, compute_ideal_dcg(labels, rules.k))
        return state._replace(labels=labels, ideal_dcg=ideal_dcg)
