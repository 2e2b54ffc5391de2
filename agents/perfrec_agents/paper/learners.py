"""The learners. Each fits new embeddings in every round, from that round's observation only."""

from dataclasses import replace
from typing import ClassVar, override

import numpy.typing as npt
import torch
from torch import Tensor

from perfrec_agents.base import BaseAgent, Seed
from perfrec_agents.observation import Observation
from perfrec_agents.paper.objectives import LearningProblem
from perfrec_agents.paper.target_ndcg import fit_to_target
from perfrec_agents.paper.trainer import PRESETS, fit_embeddings
from perfrec_agents.public_rules import broadcast_rules, override_rules
from perfrec_env import DiversityFn, Rules, checks
from perfrec_env.game.options import MAX_SCALE
from perfrec_env.metrics.diversity import resolve_diversity_fn


class PaperLearner(BaseAgent):
    """Maximizes `soft NDCG + λ·soft diversity` with Adam.

    Args:
        rules: The public rules of the env.
        seed: The seed, or one for each env.
        diversity_weight: λ, or one for each env. Defaults to the env's.
        assumed_alpha: The creators' cost that the learner assumes. Defaults to the env's.
        diversity_fn: The regularizer: `"cosine"`, `"beta_entropy"` or a function. Defaults to the env's.
        target_ndcg: A number, or `"base"` for the NDCG at λ=0. If given, λ is searched in every round.
        preset: `"default"`, or the published settings `"paper"` (synthetic data) and `"paper_real"`.
        epochs: Replaces the preset's number of epochs.
        learning_rate: Replaces the preset's learning rate.
        compile: Whether to compile the objective, which is faster for long runs.

    Attributes:
        uses_diversity: Whether the objective has a diversity term.
        anticipates_response: Whether diversity is measured after the creators' predicted response.

    Raises:
        ValueError: If an option is out of range, or two options conflict.
    """

    uses_diversity: ClassVar[bool] = True
    anticipates_response: ClassVar[bool] = False
    needs_candidate_lists = True
    used_settings: ClassVar[tuple[str, ...] | None] = ("k", "alpha", "diversity_weight", "diversity_fn")

    def __init__(
        self,
        rules: Rules,
        seed: Seed = 0,
        *,
        diversity_weight: npt.ArrayLike | None = None,
        assumed_alpha: npt.ArrayLike | None = None,
        diversity_fn: str | DiversityFn | None = None,
        target_ndcg: float | str | None = None,
        preset: str = "default",
        epochs: int | None = None,
        learning_rate: float | None = None,
        compile: bool = False,
    ) -> None:
        if diversity_fn is not None:
            rules = replace(rules, diversity_fn=resolve_diversity_fn(diversity_fn))
        super().__init__(override_rules(rules, diversity_weight, assumed_alpha), seed)
        self.ignore_settings(
            diversity_weight=diversity_weight, alpha=assumed_alpha, diversity_fn=diversity_fn
        )
        has_diversity_weight = (
            diversity_weight is not None and torch.as_tensor(self.rules.diversity_weight).any()
        )
        if has_diversity_weight and not self.uses_diversity:
            raise ValueError(
                f"diversity_weight={diversity_weight!s}: this learner has λ=0. "
                "Use non_strategic or strategic."
            )
        if diversity_weight is not None and target_ndcg is not None:
            raise ValueError("target_ndcg searches for λ, so it conflicts with diversity_weight. Drop one.")
        if isinstance(target_ndcg, str):
            checks.validate_choice("target_ndcg", target_ndcg, ["base"])
        elif target_ndcg is not None:
            checks.validate_number("target_ndcg", target_ndcg, maximum=1)
        self.target_ndcg = target_ndcg
        self.preset = checks.validate_choice("preset", preset, PRESETS)
        self.epochs = PRESETS[preset].epochs
        if epochs is not None:
            self.epochs = checks.validate_integer("epochs", epochs, maximum=10**6)
        self.learning_rate = PRESETS[preset].learning_rate
        if learning_rate is not None:
            self.learning_rate = checks.validate_number(
                "learning_rate", learning_rate, maximum=MAX_SCALE, above=True
            )
        self._config = replace(
            PRESETS[preset],
            epochs=self.epochs,
            learning_rate=self.learning_rate,
            compile=checks.validate_flag("compile", compile),
        )

    @override
    def decide(self, observation: Observation) -> Tensor:
        return self._fit_embeddings(observation, self.uses_diversity, self.target_ndcg)

    def _fit_embeddings(
        self, observation: Observation, use_diversity: bool, target: float | str | None
    ) -> Tensor:
        rules = broadcast_rules(self.rules, observation.graph)
        # If every candidate is shown, only the creators' response can change a slate's diversity.
        use_diversity &= self.anticipates_response or rules.k < observation.revealed.shape[-1]
        if target is not None:
            return fit_to_target(
                observation,
                rules,
                self._config,
                target,
                use_diversity=use_diversity,
                anticipate_response=self.anticipates_response,
            )
        use_diversity &= bool(torch.as_tensor(rules.diversity_weight).any())
        problem = LearningProblem(
            rules,
            accuracy_state=observation.select_labeled(rules),
            diversity_state=observation.graph if use_diversity else None,
            anticipate_response=self.anticipates_response,
        )
        return fit_embeddings(problem, self._config)


class Accuracy(PaperLearner):
    """Maximizes NDCG only (λ=0)."""

    uses_diversity = False
    used_settings = ("k", "diversity_fn")


class NonStrategic(PaperLearner):
    """Measures diversity on the current items (Eq. 7)."""


class Strategic(PaperLearner):
    """Measures diversity on the creators' predicted response (Eq. 10)."""

    anticipates_response = True


class Hybrid(Strategic):
    """Acts as `Strategic` for five rounds, and then as `Accuracy`."""

    strategic_rounds = 5

    @override
    def decide(self, observation: Observation) -> Tensor:
        is_strategic = observation.graph.round < self.strategic_rounds
        if is_strategic.all():
            return super().decide(observation)
        target = None if self.target_ndcg is None else "base"
        accuracy_embeddings = self._fit_embeddings(observation, use_diversity=False, target=target)
        if not is_strategic.any():
            return accuracy_embeddings
        return torch.where(is_strategic[:, None, None], super().decide(observation), accuracy_embeddings)


class MMRLearner(Accuracy):
    """`accuracy` under maximal marginal relevance."""

    ranker = "mmr"


class BoundedGreedyLearner(Accuracy):
    """`accuracy` under MMR among the 2k best-scored candidates."""

    ranker = "bounded_greedy"
    is_default = False


class MaxFlowLearner(Accuracy):
    """`accuracy` under the ranker that shows the most distinct items."""

    ranker = "max_flow"
    is_default = False
