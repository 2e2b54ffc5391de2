"""Wrappers that validate what users' components return, so that a mistake never becomes a wrong reward."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from perfrec_env.ops import edges
from perfrec_env.ops.compilation import require_all
from perfrec_env.ops.vectors import l2_norm
from perfrec_env.state import TENSOR_FIELDS, Lists, State
from perfrec_env.types import Rules


def is_built_in(component: Any) -> bool:
    """Return whether a function, method or callable object is defined in this package."""
    owner = getattr(component, "__self__", component)
    return getattr(owner, "__module__", "").startswith("perfrec_env.")


@dataclass(frozen=True)
class Guard:
    """Calls `component` on a state that has all its batch axes, and validates the result."""

    component: Any

    @classmethod
    def wrap(cls, component: Any) -> Any:
        """Return `component` in a guard, unless it is built in."""
        return component if is_built_in(component) else cls(component)


def _validate_tensor(source: str, value: Any, shape: tuple[int, ...], dtype: torch.dtype | None) -> Tensor:
    if not isinstance(value, Tensor) or value.shape != shape:
        actual = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        raise ValueError(f"{source} returned {actual}. Return a tensor of shape {tuple(shape)}.")
    return value.to(dtype=dtype)


def _validate_features(source: str, value: Any, previous_features: Tensor) -> Tensor:
    features = _validate_tensor(source, value, previous_features.shape, previous_features.dtype)
    require_all(
        (l2_norm(features) - 1).abs() < 1e-3,
        f"{source} must return finite, unit-length features. Normalise them.",
    )
    return features


class GuardedCreators(Guard):
    """A `creators` function as a step of the stage `respond`."""

    def __call__(self, state: State, embeddings: Tensor, lists: Lists, rules: Rules) -> State:
        """Return `state` with the function's features."""
        batched_state = state.expand_to_batch()
        features = self.component(batched_state, embeddings, rules)
        return state._replace(features=_validate_features("creators", features, batched_state.features))


class GuardedRanker(Guard):
    """A `ranker` function."""

    @property
    def compilable(self) -> bool:
        """Whether the ranker uses PyTorch operations alone."""
        return getattr(self.component, "compilable", True)

    def __call__(self, scores: Tensor, state: State, rules: Rules) -> Tensor:
        """Return the function's candidate indices `[..., m, min(k, K)]`."""
        state = state.expand_to_batch()
        candidate_count = scores.shape[-1]
        shape = (*scores.shape[:-1], min(rules.k, candidate_count))
        indices = _validate_tensor("ranker", self.component(scores, state, rules), shape, torch.int64)
        counts = edges.scatter_add(
            (indices >= 0).float(), indices.clamp(0, candidate_count - 1), candidate_count
        )
        are_in_range = (indices < candidate_count).all()
        are_distinct_and_valid = (counts <= state.mask).all()
        are_complete = (counts.sum(-1) == state.mask.sum(-1).clamp_max(rules.k)).all()
        require_all(
            are_in_range & are_distinct_and_valid & are_complete,
            "ranker must return k distinct candidate indices within state.mask, and -1 only once a list has "
            "run out. The simplest way is to pass your own scores to perfrec_env.ranking.top_k.",
        )
        return indices


class GuardedRelevance(Guard):
    """A `relevance_fn` function."""

    @property
    def label_range(self) -> tuple[float, float]:
        """The lowest and highest label."""
        low, high = self.component.label_range
        return float(low), float(high)

    def __call__(self, items: Tensor, preferences: Tensor) -> Tensor:
        """Return the function's labels `[..., K]`."""
        labels = self.component(items, preferences)
        labels = _validate_tensor("relevance_fn", labels, items.shape[:-1], items.dtype)
        require_all(
            labels >= -1e-4, "relevance_fn returned a negative or NaN label. Shift or clamp its labels."
        )
        return labels


class GuardedDiversity(Guard):
    """A `diversity_fn` function."""

    def __call__(self, items: Tensor, weights: Tensor) -> Tensor:
        """Return the function's value for each user."""
        return _validate_tensor("diversity_fn", self.component(items, weights), items.shape[:-2], items.dtype)


class GuardedStep(Guard):
    """An update, or any other function from a state to a state."""

    def __call__(self, state: State, *arguments: Any) -> State:
        """Return the function's state."""
        state = state.expand_to_batch()
        source = "An update or behaviour"
        result = self.component(state, *arguments)
        if not isinstance(result, State):
            raise ValueError(f"{source} returned a {type(result).__name__}. Return state._replace(...).")
        for name, reference in {**result.memory, **state.memory}.items():
            shape = (*state.key.shape, *getattr(reference, "shape", ())[state.key.ndim :])
            _validate_tensor(f"{source}, for memory[{name!r}],", result.memory.get(name), shape, None)
        fields = []
        for name in TENSOR_FIELDS:
            previous = getattr(state, name)
            value = getattr(result, name)
            fields.append(_validate_tensor(f"{source}, for {name},", value, previous.shape, previous.dtype))
        result = State._make((*fields, result.memory))
        _validate_features(source, result.features, state.features)
        require_all(result.preferences.isfinite(), f"{source} must return finite preferences.")
        _validate_candidates(source, result, state.start_mask)
        return result


def _validate_candidates(source: str, state: State, start_mask: Tensor) -> None:
    require_all(
        state.mask <= start_mask, f"{source} may remove a candidate, but not add one beyond start_mask."
    )
    require_all(
        (state.candidates >= 0) & (state.candidates < state.features.shape[-2]),
        f"{source} returned a candidate that is no item. Use indices from 0 to n − 1.",
    )
    distinct_padding = -1 - torch.arange(state.mask.shape[-1], device=state.mask.device)
    sorted_items = torch.where(state.mask, state.candidates, distinct_padding).sort().values
    require_all(sorted_items.diff() > 0, f"{source} put an item twice in one list. List each item once.")


def has_user_code(rules: Rules) -> bool:
    """Return whether any code from outside this package runs in a round."""
    relevance_fn = getattr(rules.relevance_fn, "inner", rules.relevance_fn)
    steps = [function for stage in rules.stages for function in stage]
    metric_functions = [metric.compute for metric in rules.metrics.values() if metric.compute]
    components = [rules.ranker, relevance_fn, rules.diversity_fn, *steps, *metric_functions]
    return any(isinstance(component, Guard) or not is_built_in(component) for component in components)
