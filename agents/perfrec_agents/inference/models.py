"""The creator models that inference distinguishes. Each runs one of the env's own behaviours."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from perfrec_env import Behaviour, Lists, Rules, State, make_rules
from perfrec_env.creators.best_response import BestResponse
from perfrec_env.creators.follow_audience import FollowAudience
from perfrec_env.creators.gradient import GradientCreators
from perfrec_env.creators.menu import MenuCreators
from perfrec_env.ops import draws

_DEFAULT_OPTIONS = make_rules().options
_SAMPLE_COUNT = 12
_SAMPLE_STREAM = draws.stream("samples of a creator model")
# At so large a rate, only the cost limits a step, to 1/(2α) of the gradient.
_COST_LIMITED = {"creator_rate": 1000.0}


class ResponseInputs(NamedTuple):
    """What creators respond to in one round. `slates` may be None if the response does not depend on them."""

    rules: Rules
    state: State
    embeddings: Tensor
    slates: Lists | None


@dataclass(frozen=True, eq=False)
class CreatorModel:
    """A behaviour whose only free parameters are α and, optionally, a temperature τ.

    Attributes:
        name: The name in estimates.
        behaviour_class: The env's behaviour.
        options: Its fixed options.
        temperature_option: The name of the option that τ sets, or None.
        is_stochastic: Whether its expected response is estimated from several samples.
        is_smooth: Whether its response is differentiable.
        uses_slates: Whether its response depends on the slates.
    """

    name: str
    behaviour_class: type[Behaviour]
    options: dict[str, Any] = field(default_factory=dict)
    temperature_option: str | None = None
    is_stochastic: bool = False
    is_smooth: bool = True
    uses_slates: bool = False

    def sample_response(self, inputs: ResponseInputs, alpha: Tensor, temperature: float | Tensor) -> Tensor:
        """Compute the creators' response for the random key of `inputs.state`.

        Args:
            inputs: The round, for `B` worlds.
            alpha: `[..., B, n]`, each item's cost. Leading axes evaluate several costs at once.
            temperature: τ, as a number or `[..., B]`. A number is faster: a tensor might hold a 0, for which
                the choice model sorts every list. It is ignored without a `temperature_option`.

        Returns:
            The new features `[..., B, n, d]`.
        """
        rules, state, embeddings, slates = inputs
        # The mean payment for each creator is 1, as in the paper's model, so α has one scale in all models.
        payment_weight = state.features.shape[-2] / embeddings.shape[-2]
        options = {**_DEFAULT_OPTIONS, "payment_weights": payment_weight, **self.options}
        if self.temperature_option:
            options[self.temperature_option] = self._broadcast_temperature(temperature)
        # The true preferences are hidden, and a behaviour may need some to update.
        state = state._replace(preferences=embeddings.detach())
        if not self.is_smooth:
            state = state._replace(key=state.key.expand(alpha.shape[:-1]))
            embeddings = embeddings.expand(*state.key.shape, -1, -1)
        if slates is None:
            slates = Lists._make(state.candidates[..., :0] for _ in Lists._fields)
        behaviour = self.behaviour_class(options)
        return behaviour.respond(state, embeddings, slates, replace(rules, alpha=alpha)).features

    def _broadcast_temperature(self, temperature: float | Tensor) -> float | Tensor:
        if not isinstance(temperature, Tensor):
            return temperature
        is_per_edge = self.temperature_option == "exposure_temperature"
        return temperature[..., None, None] if is_per_edge else temperature[..., None]

    def predict_features(self, inputs: ResponseInputs, alpha: Tensor, temperature: float | Tensor) -> Tensor:
        """Return the mean of `sample_response`, which documents the arguments, over random keys."""
        sample_count = _SAMPLE_COUNT if self.is_stochastic else 1
        keys = draws.sample_bits(inputs.state.key, _SAMPLE_STREAM, (sample_count,)).T
        if not self.is_stochastic:
            state = inputs.state._replace(key=keys[0])
            return self.sample_response(inputs._replace(state=state), alpha, temperature)
        # With the samples on a leading axis, they share one computation of the choice probabilities.
        grid_axis_count = max(alpha.ndim - 2, torch.as_tensor(temperature).ndim - 1)
        state = inputs.state._replace(key=keys.reshape(sample_count, *[1] * grid_axis_count, -1))
        return self.sample_response(inputs._replace(state=state), alpha, temperature).mean(0)


SMOOTH_MODELS = (
    CreatorModel("best_response", BestResponse),
    CreatorModel("best_response, shown", BestResponse, {"audience": "shown"}, uses_slates=True),
    CreatorModel("best_response, competing", BestResponse, temperature_option="exposure_temperature"),
    *(
        CreatorModel(
            f"gradient, {payment}",
            GradientCreators,
            {"payment": payment, **_COST_LIMITED},
            "choice_temperature",
        )
        for payment in ("exposure", "engagement", "log_sum_exp")
    ),
    CreatorModel("gradient, backward", GradientCreators, {"payment": "backward", **_COST_LIMITED}),
    CreatorModel(
        "follow_audience",
        FollowAudience,
        {"user_rate": 0.0, **_COST_LIMITED},
        "choice_temperature",
        is_stochastic=True,
    ),
)
"""The differentiable models, with the paper's first."""
MENU_MODELS = tuple(
    CreatorModel(f"menu, {payment}", MenuCreators, {"payment": payment}, is_smooth=False)
    for payment in ("exposure", "engagement")
)
"""The models whose creators stay or move to a coordinate axis."""
