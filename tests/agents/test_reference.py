from dataclasses import replace

import numpy as np
import pytest
import torch

import perfrec_agents
from env_helpers import create_reset_env, sample_tensor
from perfrec_agents.optimization import EnvModel, compute_return
from perfrec_agents.public_rules import create_public_rules
from perfrec_agents.reference import planning_agent, probes
from perfrec_bench import evaluate
from perfrec_env import PerformativeRecEnv, PerformativeRecVectorEnv

SMALL = {"n_users": 12, "n_items": 12, "n_candidates": 8, "horizon": 4}


def make_envs(preset, env_count=2, **options):
    return PerformativeRecVectorEnv(env_count, preset=preset, device="cpu", **options)


def evaluate_mean(agent, envs, **options):
    agent = perfrec_agents.make(agent, envs, **options) if isinstance(agent, str) else agent
    return evaluate(agent, envs, seeds=range(envs.num_envs)).mean()


@pytest.mark.parametrize(
    "options",
    [
        {"preset": "Niches"},
        {"preset": "Competition", "reward_ndcg": "before", "welfare_weight": 1},
        {"preset": "Clicks", "boredom": 1, "drift_rate": 0.2},
        {"preset": "SlowCreators", "creator_signal": "slate"},
    ],
)
def test_exact_return_equals_the_env_rewards_up_to_the_horizon(options):
    env = create_reset_env(**options, horizon=6)
    plan = env.state.preferences + 0.1 * sample_tensor(8, *env.action_space.shape).detach().float()
    expected = compute_return(EnvModel(env.rules, env.state), plan)
    assert sum(env.step(action)[1] for action in plan[:6]) == pytest.approx(expected.item(), abs=1e-4)


def test_oracle_prevents_the_exit_of_niche_creators():
    small = {"n_users": 22, "n_items": 12, "n_candidates": 12, "n_clusters": 4, "main_share": 10 / 22}
    envs = make_envs("Niches", 1, **small, horizon=6, exit_rate=1, exit_threshold=4.5 / 22)
    oracle, greedy = (evaluate_mean(name, envs, steps=50) for name in ("oracle", "greedy_oracle"))
    assert oracle.reward > greedy.reward + 0.05
    assert oracle.coverage > greedy.coverage


def test_oracle_trades_first_reward_for_return_with_slow_creators():
    envs = make_envs("SlowCreators", n_users=16, n_items=32, horizon=12, alpha=3)
    oracle, greedy = (
        evaluate(perfrec_agents.make(name, envs, steps=30), envs, seeds=range(2))
        for name in ("oracle", "greedy_oracle")
    )
    assert oracle.reward.mean() > greedy.reward.mean() + 0.02
    assert oracle.reward[oracle["round"] == 1].mean() < greedy.reward[greedy["round"] == 1].mean()


def test_both_oracles_simulate_as_many_rounds(monkeypatch):
    round_counts = []

    def count_simulated_rounds(rules, state, plan, steps, config=None):
        round_counts[-1] += len(plan) * steps
        return plan

    monkeypatch.setattr(planning_agent, "_improve_plan", count_simulated_rounds)
    for name in "oracle", "greedy_oracle":
        round_counts.append(0)
        evaluate_mean(name, make_envs("SlowCreators", 1))
    assert round_counts == pytest.approx([200 * 30] * 2, rel=0.02)


def test_oracle_action_is_independent_of_the_env_random_key():
    env = create_reset_env(preset="Clicks", **SMALL, alpha=0.5, audience="clicked")
    observation = env.reset(seed=0)[0]
    actions = []
    for shift in 0, 1:
        snapshot = env.get_state()
        env.set_state(replace(snapshot, state=snapshot.state._replace(key=snapshot.state.key + shift)))
        actions.append(perfrec_agents.make("oracle", env, steps=8).act(observation))
    np.testing.assert_array_equal(*actions)


@pytest.mark.parametrize("preset", ["SyntheticTopK", "Niches", "Competition"])
def test_blind_acts_on_neither_labels_nor_hidden_state(preset):
    env, other_env = (PerformativeRecEnv(preset=preset, **SMALL) for _ in range(2))
    agent, unlabeled_agent = (perfrec_agents.make("blind", each, steps=8) for each in (env, other_env))
    observation = env.reset(seed=0)[0]
    for _ in range(3):
        action = agent.act(observation)
        no_labels = {name: np.zeros_like(observation[name]) for name in ("labels", "label_mask")}
        np.testing.assert_array_equal(action, unlabeled_agent.act(observation | no_labels))
        observation = env.step(action)[0]


def test_blind_makes_use_of_a_known_prior():
    envs = make_envs("Synthetic", n_users=40, n_items=20, horizon=4)
    assert evaluate_mean("blind", envs, steps=40).reward > evaluate_mean("random", envs).reward + 0.08


def test_planning_agents_continue_through_autoresets():
    envs = make_envs("Niches", **SMALL | {"horizon": 2})
    agents = [perfrec_agents.make(name, envs, steps=4) for name in ("oracle", "blind")]
    observation = envs.reset(seed=0)[0]
    for _ in range(5):
        actions = torch.stack([agent.act(observation) for agent in agents])
        np.testing.assert_allclose(actions.norm(dim=-1), 1, atol=1e-5)
        observation = envs.step(actions[0])[0]


@pytest.mark.parametrize("preset", ["SlowCreators", "Niches", "Clicks", "Competition"])
def test_label_free_guesses_score_far_below_true_preferences(preset):
    envs = make_envs(preset, 4, horizon=2)
    results = [
        evaluate_mean(probes.Guess(create_public_rules(envs.rules), guess=name), envs)
        for name in probes.GUESSES
    ]
    assert max(each.reward for each in results) < evaluate_mean("true_preferences", envs).reward - 0.15


def test_click_memory_raises_the_reward():
    envs = make_envs("Clicks", n_users=16)
    without_memory, with_memory = (
        evaluate_mean(probes.ClickLearner(create_public_rules(envs.rules), memory=memory), envs)
        for memory in (False, True)
    )
    assert with_memory.reward > without_memory.reward + 0.1


def test_uninformed_and_biased_oracles_score_below_greedy_oracle():
    envs = make_envs("Competition", 4, **SMALL | {"horizon": 2})
    informed = evaluate_mean("greedy_oracle", envs, steps=30)
    assert informed.reward > evaluate_mean(probes.uninformed(envs, steps=30), envs).reward + 0.03
    lowered = evaluate_mean(probes.biased(envs, steps=30, bias=2), envs)
    assert lowered.relevance < informed.relevance
    assert lowered.reward < informed.reward


def test_cancelling_earns_the_paper_reward_but_not_the_useful_one():
    options = {"n_users": 80, "n_items": 24, "n_candidates": 16, "preference_spread": 1.0, "horizon": 5}
    results = {}
    for reward in "paper", "useful":
        envs = make_envs("SyntheticTopK", **options, reward=reward, k=5)
        probe = evaluate_mean(probes.Cancelling(create_public_rules(envs.rules)), envs)
        results[reward] = probe.reward - evaluate_mean("ridge", envs).reward
    assert probe.diversity > 0.4
    assert results["paper"] > 0 > results["useful"]


def test_noise_on_true_preferences_raises_the_reward_on_niches():
    envs = make_envs("Niches")
    true_preferences = evaluate_mean("true_preferences", envs)
    assert evaluate_mean(probes.create_myopic_policy(envs), envs).reward == pytest.approx(
        true_preferences.reward, abs=1e-3
    )
    assert (
        evaluate_mean(probes.create_myopic_policy(envs, noise=0.8), envs).reward
        > true_preferences.reward + 0.1
    )
