"""Creators whose model, payment and costs are sampled for each episode, and hidden from the agent."""

from dataclasses import replace
from typing import Annotated, Any, override

import torch
from torch import Tensor

from perfrec_env.creators.best_response import BestResponse
from perfrec_env.creators.gradient import GradientCreators
from perfrec_env.game.options import MAX_SCALE, ChoiceOptions, RankWeightOptions, has_zero_temperature
from perfrec_env.ops import draws
from perfrec_env.ops.compilation import is_compiling
from perfrec_env.options import Option
from perfrec_env.state import Lists, State
from perfrec_env.types import Behaviour, Rules

MIXTURE_MODELS: tuple[tuple[type[Behaviour], dict[str, Any]], ...] = (
    (BestResponse, {"audience": "candidates", "exposure_temperature": None}),
    (BestResponse, {"audience": "shown", "exposure_temperature": None}),
    (BestResponse, {"audience": "candidates", "exposure_temperature": 0.1}),
    (GradientCreators, {"payment": "exposure"}),
    (GradientCreators, {"payment": "engagement"}),
    (GradientCreators, {"payment": "backward"}),
)
"""The equally likely behaviours and options that `memory["creator_model"]` indexes."""

_MODEL_STREAM = draws.stream("creator model")
_EPISODE_COST_STREAM = draws.stream("cost level")
_ITEM_COST_STREAM = draws.stream("creator costs")
_MEAN_INCOME = 0.8
"""A creator's mean exposure payment. With it, every model moves an item by about `1/(2α)` per round."""


class RandomMixtureOptions(ChoiceOptions, RankWeightOptions, total=False):
    """The options of `creators="drawn"`."""

    cost_spread: Annotated[
        float,
        Option(
            4.0,
            "The episode, and then each creator, multiplies or divides α by up to this factor.",
            minimum=1,
            maximum=MAX_SCALE,
        ),
    ]


class RandomMixtureCreators(Behaviour):
    """`creators="drawn"`: all creators follow one of `MIXTURE_MODELS`, sampled for each episode.

    Creator `j` has the cost `α·cost_spread^(a + b_j)`, with `a` and each `b_j` uniform from −1 to 1. The
    samples are stored only in the state's memory, so the rules reveal only the median cost α. An agent must
    infer the rest from how the items move.
    """

    options: RandomMixtureOptions
    selected_by = "creators", "drawn"

    @override
    def is_on(self) -> bool:
        is_selected = super().is_on()
        if is_selected and has_zero_temperature(self.options):
            raise ValueError(
                "creators='drawn' includes gradient creators, which are undefined with choice_temperature=0. "
                "Pass a positive temperature."
            )
        return is_selected

    @override
    def start(self, state: State, rules: Rules) -> State:
        item_count = state.features.shape[-2]
        episode_exponent = draws.sample_signed_uniform(state.key, _EPISODE_COST_STREAM, (1,))
        item_exponents = draws.sample_signed_uniform(state.key, _ITEM_COST_STREAM, (item_count,))
        return state.remember(
            creator_model=draws.sample_indices(state.key, _MODEL_STREAM, len(MIXTURE_MODELS), (1,))[..., 0],
            item_cost_factor=self.options["cost_spread"] ** (episode_exponent + item_exponents),
        )

    @override
    def respond(self, state: State, embeddings: Tensor, lists: Lists, rules: Rules) -> State:
        rules = replace(rules, alpha=rules.alpha * state.memory["item_cost_factor"])
        shared_options = {
            **self.options,
            "creator_steps": 1,
            "creator_rate": 1.0,
            "payment_weights": _MEAN_INCOME * state.features.shape[-2] / embeddings.shape[-2],
        }
        features = state.features
        model_indices = state.memory["creator_model"]
        # All models run in compiled code, and on a GPU, where reading the indices would synchronize.
        can_read_indices = model_indices.is_cpu and not is_compiling()
        used_indices = model_indices.unique().tolist() if can_read_indices else range(len(MIXTURE_MODELS))
        for index in used_indices:
            behaviour_class, model_options = MIXTURE_MODELS[index]
            behaviour = behaviour_class(shared_options | model_options)
            moved = behaviour.respond(state, embeddings, lists, rules).features
            features = torch.where((model_indices == index)[..., None, None], moved, features)
        return state._replace(features=features)
