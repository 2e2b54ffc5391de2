"""The privileged agents that plan with the true model."""

from typing import override

from perfrec_agents.base import Seed
from perfrec_agents.compatibility import get_hidden_state
from perfrec_agents.observation import Observation
from perfrec_agents.reference.planning_agent import PlanningAgent, PlanningProblem
from perfrec_env import Rules
from perfrec_env.envs.base import BaseEnv

DEFAULT_STEPS = 200


class Oracle(PlanningAgent):
    """Plans the rest of the episode with the true rules and state, but with its own random key.

    The optimization is local, so a better policy may exist.

    Args:
        rules: The public rules of the env.
        seed: The seed, or one for each env.
        env: The unwrapped env, whose hidden state it reads.
        depth: The number of rounds in a plan. None is the whole episode.
        steps: The compute budget: gradients of a simulated round, for each round of the episode.
    """

    privileged = True

    def __init__(
        self, rules: Rules, seed: Seed, env: BaseEnv, *, depth: int | None = None, steps: int = DEFAULT_STEPS
    ) -> None:
        super().__init__(rules, seed, depth, steps)
        self._env = env

    @override
    def get_problem(self, observation: Observation, is_new_episode: bool) -> PlanningProblem:
        state = get_hidden_state(self._env, observation.graph.round).expand_to_batch()
        if not state.key.ndim:
            state = state.map(lambda tensor: tensor[None])
        return PlanningProblem(self._env.rules, state._replace(key=observation.graph.key), state.preferences)


class GreedyOracle(Oracle):
    """`Oracle` with `depth=1`, which spends the whole budget on the current round.

    Args:
        rules: The public rules of the env.
        seed: The seed, or one for each env.
        env: The unwrapped env, whose hidden state it reads.
        steps: The number of gradient steps for each round.
    """

    def __init__(self, rules: Rules, seed: Seed, env: BaseEnv, *, steps: int = DEFAULT_STEPS) -> None:
        super().__init__(rules, seed, env, depth=1, steps=steps)
