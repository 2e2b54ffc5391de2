"""The judge's metrics: slates scored by a second fit of relevance, which gives agents no labels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from perfrec_env.metrics.accuracy import compute_dcg, compute_ideal_dcg, normalize_dcg
from perfrec_env.ops import masks
from perfrec_env.ops.vectors import l2_norm
from perfrec_env.state import Outcome, State
from perfrec_env.types import Metric, RelevanceFn, Rules
from perfrec_env.users.relevance import label_edges

_MAX_MEASURED_ITEMS = 4096
_CHUNK_ELEMENTS = 2**22


@dataclass(frozen=True, eq=False)
class Judge:
    """Scores a round again with another label function.

    Attributes:
        relevance_fn: The judge's label function.
        real_items: The features `[n, d]` of the world's initial items.
    """

    relevance_fn: RelevanceFn
    real_items: Tensor

    @property
    def metrics(self) -> dict[str, Metric]:
        """`ndcg_judged`, `relevance_judged` and `degrees_from_real`, each computed on request."""
        _, max_label = self.relevance_fn.label_range
        metrics = (
            Metric("ndcg_judged", self._compute_ndcg, "user", 0, 1, on_request=True, title="NDCG judged"),
            Metric("relevance_judged", self._compute_relevance, "user", 0, max_label, on_request=True),
            Metric(
                "degrees_from_real",
                self._compute_angles,
                "item",
                0,
                180,
                on_request=True,
                higher_is_better=False,
            ),
        )
        return {metric.name: metric for metric in metrics}

    def _compute_labels(self, state: State, outcome: Outcome) -> Tensor:
        labels = label_edges(self.relevance_fn, outcome.features, outcome.preferences, outcome.candidates)
        return masks.apply_mask(labels, state.start_mask)

    def _compute_ndcg(self, state: State, outcome: Outcome, rules: Rules) -> Tensor:
        labels = self._compute_labels(state, outcome)
        dcg = compute_dcg(outcome.gather_shown(labels))
        return normalize_dcg(dcg, compute_ideal_dcg(labels, rules.k)).clamp_max(1)

    def _compute_relevance(self, state: State, outcome: Outcome, rules: Rules) -> Tensor:
        slate_labels = outcome.gather_shown(self._compute_labels(state, outcome))
        return slate_labels.sum(-1) / state.slate_sizes.clamp_min(1)

    def _compute_angles(self, state: State, outcome: Outcome, rules: Rules) -> Tensor:
        """Return each item's angle in degrees to the nearest real item. A large catalog is subsampled."""
        n_items = len(self.real_items)
        stride = (n_items - 1) // _MAX_MEASURED_ITEMS + 1
        items = outcome.features[..., ::stride, :]
        chunks = items.flatten(0, -2).split(max(1, _CHUNK_ELEMENTS // n_items))
        nearest_indices = torch.cat([(chunk @ self.real_items.T).argmax(-1) for chunk in chunks])
        # The angle is computed from the chord, since acos is imprecise for small angles.
        chords = l2_norm(items - self.real_items[nearest_indices].reshape(items.shape))[..., 0]
        return 2 * (chords / 2).clamp_max(1).asin().rad2deg()
