"""The ceiling and the label-free probe of an env that takes slates."""

from collections.abc import Mapping
from typing import Any, override

import torch
from torch import Tensor

from perfrec_agents.base import RegisteredAgent, Seed
from perfrec_agents.reference.label_free import compute_item_densities
from perfrec_env import Rules, checks
from perfrec_env.catalog.retrieval import CatalogStages
from perfrec_env.envs.base import BaseEnv
from perfrec_env.metrics.accuracy import compute_dcg, compute_gains
from perfrec_env.ops import edges
from perfrec_env.ops.constants import cached_rank_discounts
from perfrec_env.ops.retrieval import select_top_items

_POOL_FACTOR = 4
"""`SlateOracle` selects from this many times `k` of each user's most relevant items."""


class SlateAgent(RegisteredAgent):
    """The base class of agents that compute slates from batched tensors."""

    action_types = ("slates",)
    is_default = False

    def compute_slates(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Return item indices `[B, m, k]` for a batched `observation`."""
        raise NotImplementedError

    @override
    def act(self, observation: Mapping[str, Any]) -> Any:
        """Return slates `(m, k)` for a single observation, or `(num_envs, m, k)` for a batched one."""
        labels = observation["labels"]
        tensors = {name: torch.asarray(value, copy=True) for name, value in observation.items()}
        if labels.ndim == 2:
            slates = self.compute_slates({name: tensor[None] for name, tensor in tensors.items()})[0]
        else:
            slates = self.compute_slates(tensors)
        return slates if isinstance(labels, Tensor) else slates.numpy()


class SlateOracle(SlateAgent):
    """Fills each slate greedily for this round's reward, with the true click probabilities.

    It does not plan for consumption or for the creators' response, so a better policy may exist. If the
    reward is a metric, it ranks by click probability.

    Args:
        rules: The public rules of the env.
        seed: Unused, since the agent is deterministic.
        env: The unwrapped env, whose hidden state and click model it reads.
    """

    privileged = True

    def __init__(self, rules: Rules, seed: Seed, env: BaseEnv) -> None:
        super().__init__(rules, seed)
        assert env.world is not None
        assert env.world.click_model is not None
        assert env.world.history is not None
        self._env = env
        self._click_model = env.world.click_model
        self._history = env.world.history
        self._catalog: CatalogStages | None = None

    @override
    def compute_slates(self, observation: Mapping[str, Tensor]) -> Tensor:
        state = self._env.state.expand_to_batch()
        features = observation["item_features"].to(state.features)
        if self._catalog is None:
            self._catalog = CatalogStages(self._click_model, self._history, features.device)
        user_factors = self._click_model.compute_user_factors(state.preferences)
        item_factors = self._click_model.compute_item_factors(state.features, state.memory["item_attributes"])
        item_count = features.shape[-2]
        pool_size = min(_POOL_FACTOR * self.rules.k, item_count)
        chunks = []
        for _, logits in self._catalog.iterate_available_scores(state, user_factors, item_factors):
            pool_logits, pool_items = select_top_items(logits, pool_size)
            # The chunk's padding has a probability of 0, so any valid index can stand for it.
            pool_items = pool_items.clamp_max(item_count - 1)
            labels = self._click_model.compute_probabilities(pool_logits)
            order = self._order_pool(labels, edges.gather_item_vectors(features, pool_items))
            chunks.append(pool_items.gather(-1, order))
        return torch.cat(chunks, dim=1)

    def _order_pool(self, labels: Tensor, features: Tensor) -> Tensor:
        """Return `k` indices `[B, m, k]` into the pool's descending `labels [B, m, P]`, best first."""
        rules = self.rules
        discounts = cached_rank_discounts(rules.k, labels.dtype, labels.device)
        if rules.reward == "useful":
            accuracy = compute_gains(labels) / discounts.sum()
            distance_weights = labels
        else:
            ideal_dcg = compute_dcg(labels[..., : rules.k]).clamp_min(1e-30)
            accuracy = compute_gains(labels) / ideal_dcg[..., None]
            distance_weights = torch.full_like(labels, float(rules.reward == "paper"))
        diversity_weight = torch.as_tensor(rules.diversity_weight).to(labels).reshape(-1, 1, 1)
        pair_weight = diversity_weight / max(1, rules.k * (rules.k - 1))
        diversity_gains = torch.zeros_like(labels)
        selected = []
        for discount in discounts:
            index = (discount * accuracy + diversity_gains).argmax(-1, keepdim=True)
            selected.append(index)
            cosines = (features * features.take_along_dim(index[..., None], dim=-2)).sum(-1)
            label_products = distance_weights * distance_weights.gather(-1, index)
            diversity_gains = diversity_gains + pair_weight * label_products * (1 - cosines)
            diversity_gains = diversity_gains.scatter(-1, index, -torch.inf)
        return torch.cat(selected, dim=-1).sort().values


class BlindSlates(SlateAgent):
    """Shows every user the same slate, chosen without the history and without clicks.

    It assumes that users are distributed as the items are. An item's score is its log kernel density over
    `concentration`, minus a penalty for having been shown. So it prefers newly published items.

    Args:
        rules: The public rules of the env.
        seed: Unused, since the agent is deterministic.
        concentration: The kernel's concentration, above 0. A low value favors items near the mean item.
        repetition_penalty: The penalty for each round in which the item's current version was shown.
    """

    used_settings = ("k",)

    def __init__(
        self,
        rules: Rules,
        seed: Seed = 0,
        *,
        concentration: float = 2.0,
        repetition_penalty: float = 0.3,
    ) -> None:
        super().__init__(rules, seed)
        self.concentration = checks.validate_number("concentration", concentration, above=True)
        self.repetition_penalty = checks.validate_number("repetition_penalty", repetition_penalty)
        self._versions = torch.zeros(())
        self._shown_counts = torch.zeros(())

    @override
    def reset(self) -> None:
        self._versions = torch.zeros(())
        self._shown_counts = torch.zeros(())

    @override
    def compute_slates(self, observation: Mapping[str, Tensor]) -> Tensor:
        features = observation["item_features"]
        versions = observation["item_versions"]
        is_same_version = (versions == self._versions) & (observation["progress"] > 0)
        shown_counts = self._shown_counts * is_same_version
        scores = compute_item_densities(features, self.concentration) / self.concentration
        scores -= self.repetition_penalty * shown_counts
        slates = scores.masked_fill(observation["item_mask"] == 0, -torch.inf).topk(self.rules.k).indices
        self._versions = versions
        self._shown_counts = shown_counts.scatter(-1, slates, shown_counts.gather(-1, slates) + 1)
        return slates[:, None].expand(observation["labels"].shape).contiguous()
