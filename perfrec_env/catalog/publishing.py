"""Creators publish new versions of their items, in response to the round's clicks."""

from typing import Annotated, TypedDict, override

import torch

from perfrec_env.catalog.consumption import publish_new_versions
from perfrec_env.ops import draws
from perfrec_env.options import Option
from perfrec_env.state import Lists, Outcome, State
from perfrec_env.types import Behaviour, Rules

_PUBLISHING_STREAM = draws.stream("publishing")


class PublishingOptions(TypedDict, total=False):
    """The options of publishing on a full catalog."""

    publish_rate: Annotated[
        float,
        Option(0.1, "On a full catalog, the probability that a creator publishes in a round.", maximum=1),
    ]


class Publishing(Behaviour):
    """After the feedback, each active creator publishes with probability `publish_rate`.

    The new version has the features that the creator model gives, and users may click it again.
    The items of the other creators do not change.
    """

    options: PublishingOptions

    @override
    def update(self, state: State, outcome: Outcome, rules: Rules) -> State:
        item_count = state.features.shape[-2]
        samples = draws.sample_uniform(state.key, _PUBLISHING_STREAM, (item_count,), state.round)
        is_published = (samples < self.options["publish_rate"]) & state.memory["item_mask"]
        lists = Lists.from_ranking(state, outcome.shown)
        moved_state = state
        for move_items in rules.stages.publish:
            moved_state = move_items(moved_state, outcome.embeddings, lists, rules)
        features = torch.where(is_published[..., None], moved_state.features, state.features)
        return publish_new_versions(moved_state._replace(features=features), is_published)
