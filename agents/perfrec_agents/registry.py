"""The built-in agents, by name."""

import inspect
from typing import Any

from perfrec_agents import baselines, knobs
from perfrec_agents.base import RegisteredAgent, Seed
from perfrec_agents.compatibility import get_env_rules, validate_ranker
from perfrec_agents.paper import learners
from perfrec_agents.planner.agent import Planner
from perfrec_agents.pretrained.agent import Pretrained
from perfrec_agents.public_rules import create_public_rules
from perfrec_agents.recommenders import built_in
from perfrec_agents.reference.blind import Blind
from perfrec_agents.reference.oracles import GreedyOracle, Oracle
from perfrec_agents.reference.platform import BlindSlates, SlateOracle
from perfrec_env import Rules, checks, make_rules

AGENTS: dict[str, type[RegisteredAgent]] = {
    "random": baselines.Random,
    "true_preferences": baselines.TruePreferences,
    "centered": baselines.Centered,
    "ridge": baselines.Ridge,
    "contrarian": knobs.Contrarian,
    "constant_knobs": knobs.ConstantKnobs,
    "accuracy": learners.Accuracy,
    "non_strategic": learners.NonStrategic,
    "strategic": learners.Strategic,
    "hybrid": learners.Hybrid,
    "mmr": learners.MMRLearner,
    "bounded_greedy": learners.BoundedGreedyLearner,
    "max_flow": learners.MaxFlowLearner,
    "planner": Planner,
    "pretrained": Pretrained,
    "popular": built_in.PopularAgent,
    "item_knn": built_in.ItemKNNAgent,
    "ease": built_in.EASEAgent,
    "als": built_in.ALSAgent,
    "bpr": built_in.BPRAgent,
    "blind": Blind,
    "oracle": Oracle,
    "greedy_oracle": GreedyOracle,
}
_SLATE_AGENTS: dict[str, type[RegisteredAgent]] = {
    "random": built_in.RandomSlatesAgent,
    "blind": BlindSlates,
    "oracle": SlateOracle,
}
REFERENCE_AGENTS = ("blind", "oracle", "greedy_oracle")
"""The agents that normalized scores are measured against."""


def make(name: str, env: Any, seed: Seed = 0, **options: Any) -> RegisteredAgent:
    """Create a built-in agent for an env.

    The agent receives a copy of the public rules. Only the privileged agents receive the env itself, and
    `blind` and the recommenders, which read its options and its history.

    Args:
        name: A key of `AGENTS`.
        env: A single or vector env, whose `unwrapped` has `rules`.
        seed: Env `i` of a vector env is seeded with `seed + i`, or with `seed[i]`.
        **options: The agent's options.

    Returns:
        The agent.

    Raises:
        ValueError: If `name` or an option is invalid, or the agent does not support `env`.
    """
    checks.validate_choice("agent", name, AGENTS)
    rules = get_env_rules(env)
    agent_class = get_agent_class(name, rules)
    checks.validate_option_names(options, agent_class.get_option_names(), f"{name} option")
    agent_class.validate_rules(rules)
    if agent_class.ranker is not None:
        validate_ranker(agent_class.ranker, rules)
    if "env" in inspect.signature(agent_class.__init__).parameters:
        options["env"] = env.unwrapped
    return agent_class(create_public_rules(rules), seed, **options)


def get_agent_class(name: str, rules: Rules) -> type[RegisteredAgent]:
    """Return the class of the agent `name` under `rules`. Some names have another one for slates."""
    if rules.action == "slates" and name in _SLATE_AGENTS:
        return _SLATE_AGENTS[name]
    return AGENTS[name]


def get_action_types(name: str) -> tuple[str, ...]:
    """Return the values of the env option `action` for which the agent `name` has a class."""
    return AGENTS[name].action_types + (("slates",) if name in _SLATE_AGENTS else ())


def get_supported_agents(rules: Rules) -> list[str]:
    """List the agents that can run on an env, once it has the agent's `ranker`.

    Args:
        rules: The env's rules, `env.unwrapped.rules`.

    Returns:
        Names that `make` accepts.
    """
    names = []
    for name in AGENTS:
        try:
            get_agent_class(name, rules).validate_rules(rules)
        except ValueError:
            continue
        names.append(name)
    return names


def get_default_agents(rules: Rules | None = None) -> list[str]:
    """List the agents that the benchmark runs by default.

    Args:
        rules: The env's rules, or None for the default rules.

    Returns:
        Names that `make` accepts.
    """
    return [name for name in get_supported_agents(rules or make_rules()) if AGENTS[name].is_default]
