"""The validated, read-only contents of a world. `World` adds the ways to build, save and convert one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import numpy.typing as npt
import torch

from perfrec_env.ops.vectors import safe_normalize
from perfrec_env.relevance.click_model import ClickModel
from perfrec_env.relevance.fitted import KernelRelevance
from perfrec_env.relevance.labels import exponential_dot
from perfrec_env.types import RelevanceFn
from perfrec_env.worlds import validation
from perfrec_env.worlds.random_graphs import shuffle_candidates
from perfrec_env.worlds.validation import Id

if TYPE_CHECKING:
    from scipy.sparse import csr_array

ARRAY_FIELDS = ("item_features", "preferences", "candidates", "candidate_mask")


@dataclass(frozen=True, eq=False, repr=False)
class WorldData:
    """The arrays and models of a world with `m` users, `n` items and `d` features.

    Attributes:
        item_features: `(n, d)`, with unit-norm rows.
        preferences: `(m, d)`, the hidden `u*`.
        candidates: `(m, K)` item indices, padded with 0. `K` is 0 in a full-catalog world.
        candidate_mask: `(m, K)`, false on padding.
        user_ids: The original id of each user.
        item_ids: The original id of each item.
        relevance_fn: The true labels of candidates. A full-catalog world uses `click_model` instead.
        provenance: JSON values that describe how the world was built.
        judge: A second fit of relevance, which scores agents and gives them no labels. Worlds with candidate
            lists from data have one.
        click_model: The hidden click probabilities of a full-catalog world, and None for other worlds.
        history: The read-only array behind `interactions`.
    """

    item_features: npt.NDArray[np.float32]
    preferences: npt.NDArray[np.float32]
    candidates: npt.NDArray[np.int32]
    candidate_mask: npt.NDArray[np.bool_]
    user_ids: Sequence[Id]
    item_ids: Sequence[Id]
    relevance_fn: RelevanceFn = exponential_dot
    provenance: Mapping[str, Any] = field(default_factory=dict)
    judge: KernelRelevance | None = None
    click_model: ClickModel | None = None
    history: csr_array[np.float32] | None = None

    def __post_init__(self) -> None:
        validation.validate_arrays(self.item_features, self.preferences, self.candidates, self.candidate_mask)
        if self.click_model is None and self.history is None:
            validation.validate_candidates(self.candidates, self.candidate_mask, self.n_items)
        else:
            history = validation.convert_to_history(self.history, (self.n_users, self.n_items))
            object.__setattr__(self, "history", history)
            validation.validate_click_model(self.click_model, self.n_users, self.n_items, self.n_features)
            if self.n_candidates:
                raise ValueError("A world with a click_model has no candidate lists. Pass candidates=None.")
        validation.validate_relevance(self.relevance_fn, self.n_features)
        if self.judge is not None:
            validation.validate_relevance(self.judge, self.n_features)
        object.__setattr__(self, "user_ids", validation.convert_ids("user_ids", self.user_ids, self.n_users))
        object.__setattr__(self, "item_ids", validation.convert_ids("item_ids", self.item_ids, self.n_items))
        for name in ARRAY_FIELDS:
            getattr(self, name).flags.writeable = False

    @classmethod
    def from_arrays(
        cls,
        item_features: npt.ArrayLike,
        candidates: Sequence[Sequence[int]] | Sequence[npt.NDArray[Any]] | npt.NDArray[Any] | None,
        preferences: npt.ArrayLike,
        *,
        user_ids: Any = None,
        item_ids: Any = None,
        relevance_fn: RelevanceFn | None = None,
        provenance: Mapping[str, Any] | None = None,
        judge: KernelRelevance | None = None,
        click_model: ClickModel | None = None,
        interactions: Any = None,
    ) -> Self:
        """Create a world from arrays.

        Args:
            item_features: `(n, d)`. Each row is normalized.
            candidates: A list of item indices for each user, of any lengths. Each list is shuffled. None
                creates a full-catalog world, which needs `click_model` and `interactions`.
            preferences: `(m, d)`, the hidden `u*`.
            user_ids: `m` distinct strings or integers. The default is the row indices.
            item_ids: `n` distinct strings or integers. The default is the row indices.
            relevance_fn: The label function. The default is `2^(normalize(u*)·x)`.
            provenance: JSON values that are saved with the world.
            judge: A second label function that scores agents.
            click_model: The click probabilities of a full-catalog world.
            interactions: A sparse or dense `(m, n)` array that is positive where a user liked an item.

        Returns:
            The world. It shares no array with the arguments.

        Raises:
            ValueError: If an argument is malformed, or the shapes don't match.
        """
        features = validation.convert_to_matrix("item_features", item_features)
        validation.validate_item_norms(features)
        preference_matrix = validation.convert_to_matrix("preferences", preferences)
        if candidates is None:
            padded_candidates = np.zeros((len(preference_matrix), 0), dtype=np.int64)
            mask = padded_candidates.astype(np.bool_)
        else:
            padded_candidates, mask = validation.pad_candidates(candidates)
            validation.validate_candidates(padded_candidates, mask, len(features))
        needs_direction = mask.any(axis=1) & (relevance_fn in (None, exponential_dot))
        validation.validate_preference_norms(preference_matrix, needs_direction)
        shuffled_candidates, shuffled_mask = shuffle_candidates(
            torch.from_numpy(padded_candidates), torch.from_numpy(mask)
        )
        return cls(
            item_features=safe_normalize(torch.from_numpy(features)).float().contiguous().numpy(),
            preferences=preference_matrix.astype(np.float32, order="C"),
            candidates=shuffled_candidates.int().numpy(),
            candidate_mask=shuffled_mask.numpy(),
            user_ids=range(len(mask)) if user_ids is None else user_ids,
            item_ids=range(len(features)) if item_ids is None else item_ids,
            relevance_fn=relevance_fn or exponential_dot,
            provenance=dict(provenance or {"source": "arrays"}),
            judge=judge,
            click_model=click_model,
            history=interactions,
        )

    @property
    def interactions(self) -> csr_array[np.float32] | None:
        """The likes of a full-catalog world as an `(m, n)` CSR array of ones, and None for other worlds.

        Each access returns a copy, which the caller may modify.
        """
        return None if self.history is None else self.history.copy()

    @property
    def n_users(self) -> int:
        """The number of users, `m`."""
        return len(self.candidates)

    @property
    def n_items(self) -> int:
        """The number of items, `n`."""
        return len(self.item_features)

    @property
    def n_features(self) -> int:
        """The number of features, `d`."""
        return int(self.item_features.shape[1])

    @property
    def n_candidates(self) -> int:
        """The length of the longest candidate list, `K`."""
        return int(self.candidates.shape[1])
