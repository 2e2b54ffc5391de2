import pickle
from dataclasses import replace
from types import SimpleNamespace

import gymnasium as gym
import pytest
import torch

import perfrec_agents
from perfrec_agents import check_compatibility
from perfrec_agents.compatibility import validate_settings
from perfrec_agents.observation import detect_new_episodes
from perfrec_env.ranking import MMR


def make_env(**options):
    return gym.make("perfrec/SyntheticTopK-v0", n_users=6, n_items=8, n_candidates=5, **{"k": 2, **options})


@pytest.mark.parametrize(
    ("name", "agent_env_options", "env_options", "message"),
    [
        ("pretrained", {"horizon": 5}, {"horizon": 15}, "horizon=5, but the env has horizon=15"),
        ("centered", {}, {"action": "scores"}, "action='embeddings', but the env has action='scores'"),
        ("bounded_greedy", {"ranker": "bounded_greedy"}, {"ranker": "mmr"}, "env has ranker='mmr'"),
        ("planner", {}, {"ranker": "mmr"}, "ranker='top_k'"),
        ("planner", {}, {"feedback": "shown"}, "feedback='shown'"),
        ("planner", {}, {"reward": "useful"}, "reward='useful'"),
        ("pretrained", {}, {"exponential_labels": True}, "label_range"),
        ("strategic", {}, {"k": 3}, "k=2"),
        ("strategic", {}, {"alpha": [0.5] * 7 + [1]}, "alpha=0.5"),
        ("constant_knobs", {}, {"alpha": 10}, "alpha=10"),
        ("blind", {}, {"exit_threshold": 0.1}, "exit_threshold=0.1"),
        ("blind", {}, {"preference_spread": 1}, "preference_spread"),
        ("true_preferences", {}, {}, "hidden state of another env"),
        ("oracle", {}, {}, "hidden state of another env"),
    ],
)
def test_differences_are_named(name, agent_env_options, env_options, message):
    agent_env = make_env(**agent_env_options)
    agent = perfrec_agents.make(name, agent_env)
    check_compatibility(agent, agent_env)
    with pytest.raises(ValueError, match=message):
        check_compatibility(agent, make_env(**env_options))


@pytest.mark.parametrize(
    ("name", "agent_options", "agent_env_options", "env_options"),
    [
        ("centered", {}, {}, {"alpha": 3, "k": 3}),
        ("planner", {"assumed_alpha": 1, "steps": 2}, {}, {"alpha": 3}),
        ("mmr", {"epochs": 2}, {"ranker": "mmr"}, {"ranker": MMR(weight=0.2)}),
    ],
)
def test_accepted_differences_do_not_change_the_action(name, agent_options, agent_env_options, env_options):
    env = make_env(**env_options)
    observation = env.reset(seed=0)[0]
    agent = perfrec_agents.make(name, make_env(**agent_env_options), **agent_options)
    check_compatibility(agent, env)
    expected = perfrec_agents.make(name, env, **agent_options).act(observation)
    assert (agent.act(observation) == expected).all()


def test_any_policy_can_define_the_hook():
    policy = SimpleNamespace(validate_env=lambda env: validate_settings({"horizon": 10}, env))
    check_compatibility(policy, make_env())
    with pytest.raises(ValueError, match="horizon=10, but the env has horizon=3"):
        check_compatibility(policy, make_env(horizon=3))


def test_agent_receives_picklable_copies_of_the_rules():
    env = make_env(alpha=[2.0] * 8)
    agent = perfrec_agents.make("strategic", env)
    assert pickle.loads(pickle.dumps(agent.rules)).options == agent.rules.options
    agent.rules.alpha.zero_()
    assert env.unwrapped.rules.alpha.tolist() == [2.0] * 8
    check_compatibility(agent, env)


def test_embedding_agents_reject_slate_actions():
    rules = replace(make_env().unwrapped.rules, action="slates")
    env = SimpleNamespace(unwrapped=SimpleNamespace(rules=rules))
    with pytest.raises(ValueError, match=r"action='slates'\. Make the env with action='embeddings'"):
        perfrec_agents.make("ridge", env)
    assert "ridge" not in perfrec_agents.get_supported_agents(rules)
    assert "ridge" in perfrec_agents.get_default_agents()
    assert "oracle" not in perfrec_agents.get_default_agents()


def test_new_episodes_are_the_rounds_that_do_not_follow():
    rounds = torch.tensor([3, 0, 0, 5])
    assert detect_new_episodes(torch.tensor([2, 9, 0, 2]), rounds).tolist() == [False, True, True, True]
    assert detect_new_episodes(None, rounds).all()


def test_a_method_is_checked_as_its_agent():
    agent = perfrec_agents.make("centered", make_env(horizon=5))
    with pytest.raises(ValueError, match="horizon=5"):
        check_compatibility(agent.act, make_env())


@pytest.mark.parametrize(("name", "options"), [("true_preferences", {}), ("oracle", {"steps": 1})])
def test_privileged_agent_rejects_observations_of_another_env(name, options):
    agent_env = make_env(horizon=2)
    agent_env.reset(seed=0)
    agent = perfrec_agents.make(name, agent_env, **options)
    env = make_env(horizon=2)
    env.reset(seed=1)
    observation = env.step(env.action_space.sample())[0]
    with pytest.raises(ValueError, match="hidden state of another env"):
        agent.act(observation)


@pytest.mark.parametrize("name", ["strategic", "planner", "pretrained", "oracle"])
def test_agents_that_need_candidate_lists_reject_a_full_catalog(name):
    env = gym.make("perfrec/Platform-v0", n_users=20, n_items=40, action="embeddings")
    with pytest.raises(ValueError, match="candidate lists"):
        perfrec_agents.make(name, env)
    assert "ridge" in perfrec_agents.get_default_agents(env.unwrapped.rules)
