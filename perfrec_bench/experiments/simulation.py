"""Runs a batch of A/B tests, and sums each metric over the units of randomization."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array

from perfrec_bench.evaluation.agent_specs import AgentSpec, resolve_agent
from perfrec_bench.evaluation.episode_setup import open_batch
from perfrec_bench.evaluation.episodes import EpisodeRunner
from perfrec_bench.evaluation.policies import copy_to_numpy
from perfrec_bench.evaluation.public_views import copy_data
from perfrec_bench.evaluation.scenarios import apply_entry_options
from perfrec_bench.experiments.designs import REMAINDER, Assignment, DesignError, assign_units
from perfrec_bench.experiments.options import DesignOptions
from perfrec_bench.experiments.serving import ArrayDict, GroupPolicy, GroupRanker, GroupScope, overwrite_state
from perfrec_bench.plans.plan import Entry
from perfrec_env import PerformativeRecVectorEnv, Rules, observe
from perfrec_env.data.dataset import BoolArray, FloatArray, IndexArray
from perfrec_env.dynamics.step import create_initial_state, initialize_behaviours


@dataclass(frozen=True)
class Arm:
    """The policy of an arm in a scenario.

    Args:
        entry: The agent and its options.
        spec: Its spec. A factory's `source` may be an import path, which is imported on use.
        scenario_options: The env options from `open_scenario`.
    """

    entry: Entry
    spec: AgentSpec
    scenario_options: Mapping[str, Any]

    def resolve_spec(self) -> tuple[AgentSpec, dict[str, Any]]:
        """Return the spec with any factory imported, and the options of the arm's env."""
        spec = resolve_agent(self.spec.source)[0] if self.spec.agent_type == "factory" else self.spec
        return apply_entry_options(self.scenario_options, self.entry, spec)

    @contextmanager
    def open_episodes(self, seeds: Sequence[int], device: str | None) -> Iterator[EpisodeRunner]:
        """Create the policy and its env for `seeds`, as the benchmark does."""
        spec, env_options = self.resolve_spec()
        with open_batch(spec, env_options, seeds, self.entry.options, device) as runner:
            yield runner


class UnitTotals(NamedTuple):
    """The data of one test, for each of its `G` units.

    Attributes:
        groups: Each unit's group, `(G,)`.
        counts: Its number of measured pairs of a user and a round, `(G,)`.
        sums: By metric, the sum over those pairs, `(G,)`.
    """

    groups: IndexArray
    counts: FloatArray
    sums: dict[str, FloatArray]


def simulate_tests(
    arms: tuple[Arm, Arm], options: DesignOptions, seeds: Sequence[int], stream: str, device: str | None
) -> list[UnitTotals]:
    """Run one test for each seed.

    Args:
        arms: The control and the treatment, whose env options may differ in `ranker` only.
        options: Resolved options with one design.
        seeds: The episode seeds. There must be only one if a policy takes single observations.
        stream: As in `assign_units`.
        device: The device of the env's tensors, or None for the CPU.

    Returns:
        The data of each test.

    Raises:
        DesignError: If the design can't be run in this scenario.
    """
    group_arms = list(arms)
    if options.designs == ("catalog",) and options.treated_fraction != 0.5:
        group_arms.insert(REMAINDER, arms[options.treated_fraction > 0.5])
    with ExitStack() as stack:
        runners = [stack.enter_context(arm.open_episodes(seeds, device)) for arm in group_arms]
        policies = [GroupPolicy(runner) for runner in runners]
        # A policy that takes single observations runs on the CPU.
        if any(getattr(runner.env, "device", None) is None for runner in runners):
            device = None
        env_options = arms[0].resolve_spec()[1] | {"compile": False}
        ranker = GroupRanker([policy.rules for policy in policies])
        if policies[0].rules.ranker != policies[1].rules.ranker:
            env_options["ranker"] = ranker
        env = PerformativeRecVectorEnv(len(seeds), device=device, **copy_data(env_options))
        observation = _copy_observation(env.reset(seed=list(seeds))[0])
        assignments = [
            assign_units(options, _get_public_graph(env, observation, index), seed, stream)
            for index, seed in enumerate(seeds)
        ]
        if assignments[0].item_groups is not None:
            observation = _split_catalog(env, assignments)
        return _run_rounds(env, observation, policies, ranker, assignments, options)


def _copy_observation(observation: Mapping[str, Any]) -> ArrayDict:
    return {name: copy_to_numpy(values) for name, values in observation.items()}


def _get_public_graph(env: PerformativeRecVectorEnv, observation: ArrayDict, index: int) -> csr_array[Any]:
    if env.rules.full_catalog:
        history = env.world.interactions if env.world else None
        assert history is not None
        return history
    is_valid = observation["candidate_mask"][index]
    users, _ = np.nonzero(is_valid)
    items = observation["candidates"][index][is_valid]
    shape = (len(is_valid), observation["item_features"].shape[-2])
    return csr_array((np.ones(len(users)), (users, items)), shape=shape)


def _split_catalog(env: PerformativeRecVectorEnv, assignments: Sequence[Assignment]) -> ArrayDict:
    """Remove the other groups' items from each user's candidates, and return the new first observation."""
    rules = env.rules
    if rules.full_catalog:  # There are no lists, so `GroupPolicy` restricts the slates.
        if rules.action != "slates":
            raise DesignError(
                f"With action={rules.action!r} the env retrieves from the whole catalog. Use action='slates'."
            )
        return _copy_observation(observe(rules, env.state))
    state = env.state.expand_to_batch()
    user_groups = torch.from_numpy(np.stack([assignment.get_user_groups(0) for assignment in assignments]))
    item_groups = torch.from_numpy(np.array([assignment.item_groups for assignment in assignments]))
    candidate_groups = item_groups.gather(1, state.candidates.cpu().flatten(1)).reshape(state.mask.shape)
    mask = state.mask & (candidate_groups == user_groups[..., None]).to(state.mask.device)
    state = create_initial_state(rules, state.features, state.preferences, state.candidates, mask, state.key)
    state = initialize_behaviours(rules, state)
    overwrite_state(env, state)
    return _copy_observation(observe(rules, state))


def _run_rounds(
    env: PerformativeRecVectorEnv,
    observation: ArrayDict,
    policies: Sequence[GroupPolicy],
    ranker: GroupRanker,
    assignments: Sequence[Assignment],
    options: DesignOptions,
) -> list[UnitTotals]:
    totals = [UnitTotals(each.unit_groups, np.zeros(len(each.unit_groups)), {}) for each in assignments]
    is_active = copy_to_numpy(env.state.expand_to_batch().slate_sizes) > 0
    for policy in policies:
        policy.reset(env.state)
    for round_index, is_measured in enumerate(assignments[0].is_measured):
        action = torch.tensor(0)
        for group, policy in enumerate(policies):
            scope = _create_scope(assignments, options, env.rules, group, round_index)
            is_served = torch.from_numpy(scope.served_users)[..., None]
            action = torch.where(is_served, policy.act(observation, scope), action)
        ranker.user_groups = torch.from_numpy(_stack_user_groups(assignments, round_index))
        observation = _copy_observation(env.step(action)[0])
        for policy in policies:
            policy.follow_round(action, env.state)
        if is_measured:
            user_metrics = _copy_observation(env.get_user_metrics())
            for index, assignment in enumerate(assignments):
                values = {name: batch_values[index] for name, batch_values in user_metrics.items()}
                _add_round(totals[index], assignment.units[round_index], is_active[index], values)
    return totals


def _stack_user_groups(assignments: Sequence[Assignment], round_index: int) -> IndexArray:
    return np.stack([assignment.get_user_groups(round_index) for assignment in assignments])


def _create_scope(
    assignments: Sequence[Assignment], options: DesignOptions, rules: Rules, group: int, round_index: int
) -> GroupScope:
    served_users = _stack_user_groups(assignments, round_index) == group
    all_users = np.ones_like(served_users)
    catalog_items = None
    if rules.full_catalog and assignments[0].item_groups is not None:
        catalog_items = np.array([assignment.item_groups for assignment in assignments]) == group
    if options.logs == "shared":
        return GroupScope(served_users, all_users, all_users, catalog_items)
    # Feedback on a slate belongs to the group that showed it. A random sample of labels depends on no slate.
    logged_round = round_index if rules.options["feedback"] == "sample" else max(round_index - 1, 0)
    logged_users = _stack_user_groups(assignments, logged_round) == group
    known_users = all_users if options.designs == ("switchback",) else served_users
    return GroupScope(served_users, known_users, logged_users, catalog_items)


def _add_round(totals: UnitTotals, units: IndexArray, is_active: BoolArray, user_metrics: ArrayDict) -> None:
    """Add one round's `user_metrics`, each `(m,)`, to the totals of the users' `units (m,)`."""
    unit_count = len(totals.groups)
    totals.counts[:] += np.bincount(units, is_active, unit_count)
    for name, values in user_metrics.items():
        totals.sums[name] = totals.sums.get(name, 0) + np.bincount(units, values, unit_count)
