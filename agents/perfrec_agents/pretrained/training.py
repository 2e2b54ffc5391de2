"""Trains the policy by backpropagation through `rollout`, a few rounds at a time."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from perfrec_agents.observation import Observation
from perfrec_agents.pretrained.curriculum import FIRST_SEED, sample_episode
from perfrec_agents.pretrained.inputs import PolicyInputs
from perfrec_agents.pretrained.memory import Memory
from perfrec_agents.pretrained.policy import Policy
from perfrec_agents.pretrained.soap import Soap
from perfrec_agents.public_rules import create_public_rules
from perfrec_env import Rules, State, rollout
from perfrec_env.dynamics.step import create_initial_state
from perfrec_env.ops import threads

_ROUNDS_PER_UPDATE = 2
"""The number of rounds that one update simulates and backpropagates through."""

_MAX_CREDITED_ROUNDS = 4
"""The most later rounds for which a change to the items is credited."""

_CONCURRENT_EPISODE_COUNT = 16
"""Updates cycle through this many episodes, so that consecutive updates come from different worlds."""

_RELEVANCE_BONUS = 0.15
"""The extra reward for showing the top label over the lowest, since NDCG is 1 for equally useless items."""

_LEARNING_RATE = 0.003
_WARMUP_UPDATE_COUNT = 60
_RANKING_TEMPERATURE = 0.12
_MAX_GRADIENT_NORM = 0.3


class _Episode:
    """A running episode, and the policy's memory of it."""

    def __init__(self, policy: Policy, rules: Rules, state: State) -> None:
        self.policy = policy
        self.state = state
        self.public_rules = create_public_rules(rules)
        low, high = rules.relevance_fn.label_range
        bonus = _RELEVANCE_BONUS / (high - low) if rules.reward == "paper" else 0.0
        self.rules = replace(rules, relevance_weight=rules.relevance_weight + bonus)
        self.memory: Memory | None = None

    @property
    def is_finished(self) -> bool:
        return int(self.state.round) >= self.rules.horizon

    def run_rounds(self) -> Tensor:
        """Advance by `_ROUNDS_PER_UPDATE` rounds, and return their mean soft reward with its gradient."""
        state, outcomes = rollout(self.rules, self.state, self._act, _ROUNDS_PER_UPDATE, _RANKING_TEMPERATURE)
        self.state = state.map(Tensor.detach)
        self.memory = tree_map(Tensor.detach, self.memory)
        assert self.memory is not None
        total_reward = outcomes.reward.sum()
        # Items stay changed for about 1 + 2α rounds. One more round with the same action stands for those.
        median_alpha = float(torch.as_tensor(self.rules.alpha).median())
        remaining_rounds = self.rules.horizon - int(state.round)
        credited_rounds = min(remaining_rounds, 1 + 2 * median_alpha, _MAX_CREDITED_ROUNDS)
        if credited_rounds:
            last_action = self.memory.action
            _, later_outcomes = rollout(self.rules, state, lambda _: last_action, 1, _RANKING_TEMPERATURE)
            total_reward = total_reward.add(later_outcomes.reward.sum(), alpha=credited_rounds)
        return total_reward.div(_ROUNDS_PER_UPDATE + credited_rounds)

    def _act(self, observation: dict[str, Tensor]) -> Tensor:
        # The gradient reaches later rounds through the items and the memory. Through inputs it is noisier.
        observation = {name: value.detach() for name, value in observation.items()}
        public_state = create_initial_state(
            self.public_rules,
            observation["item_features"],
            torch.zeros_like(self.state.preferences),
            observation["candidates"].long(),
            observation["candidate_mask"],
            torch.zeros_like(self.state.key),
            torch.zeros_like(observation["labels"]),
        )
        batch = Observation(public_state, observation["labels"], observation["label_mask"])
        inputs = PolicyInputs.create(self.public_rules, batch)
        action, self.memory = self.policy.forward(inputs, self.memory or Memory.create_empty(inputs))
        return action


def pretrain_policy(
    update_count: int,
    report: Callable[[int, float], None] | None = None,
    initial_policy: Policy | None = None,
) -> Policy:
    """Train a policy on the synthetic curriculum.

    Args:
        update_count: The number of gradient steps.
        report: Called after each step with the number of steps so far and the step's soft reward.
        initial_policy: A policy to continue training in place. By default, training starts from a new one.

    Returns:
        The trained policy.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(FIRST_SEED)
        policy = Policy() if initial_policy is None else initial_policy.requires_grad_()
    parameters = list(policy.parameters())
    optimizers = [Soap(parameter) for parameter in parameters]
    with threads.limit_threads(0), torch.enable_grad():
        for update, episode in zip(range(update_count), _cycle_episodes(policy), strict=False):
            schedule = min((update + 1) / _WARMUP_UPDATE_COUNT, 1, 1.4 * (1 - update / update_count))
            reward = episode.run_rounds()
            policy.zero_grad()
            (-reward).backward()
            # Gradient norms differ a hundredfold between worlds, and the largest would dominate.
            gradient_norm = torch.nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM)
            if gradient_norm.isfinite():
                for optimizer in optimizers:
                    optimizer.step(_LEARNING_RATE * schedule)
            if report is not None:
                report(update + 1, reward.item())
    return policy


def _cycle_episodes(policy: Policy) -> Iterator[_Episode]:
    """Yield the running episodes in turn, and replace each one when it finishes."""
    new_episodes = (_Episode(policy, *sample_episode(index)) for index in itertools.count())
    running: dict[int, _Episode] = {}
    for index in itertools.cycle(range(_CONCURRENT_EPISODE_COUNT)):
        if index not in running or running[index].is_finished:
            running[index] = next(new_episodes)
        yield running[index]
