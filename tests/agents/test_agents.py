import gymnasium as gym
import numpy as np
import pytest
import torch

import perfrec_agents
from oracle import create_ragged_world
from perfrec_agents.registry import AGENTS, REFERENCE_AGENTS, get_supported_agents
from perfrec_bench import evaluate
from perfrec_env import PerformativeRecEnv, PerformativeRecVectorEnv, World, make_rules, metrics

SMALL = {
    "preset": "SyntheticTopK",
    "n_users": 40,
    "n_items": 50,
    "n_candidates": 20,
    "k": 5,
    "labels_per_user": 15,
}


def evaluate_agent(name, env_options=(), horizon=3, **options):
    envs = PerformativeRecVectorEnv(
        2, **SMALL | dict(env_options), horizon=horizon, ranker=AGENTS[name].ranker or "top_k"
    )
    return evaluate(perfrec_agents.make(name, envs, **options), envs, seeds=range(2))


def get_first_action(name, env, **options):
    return perfrec_agents.make(name, env, **options).act(env.reset(seed=0)[0])


@pytest.mark.parametrize("name", get_supported_agents(make_rules()))
@pytest.mark.parametrize("labels", [0, 3])
def test_action_is_in_the_action_space_on_ragged_worlds(name, labels):
    options = {"k": 3, "horizon": 2, "labels_per_user": labels, "label_noise": 2, "exit_threshold": 0.9}
    env = PerformativeRecEnv(
        create_ragged_world(np.random.default_rng(0)), ranker=AGENTS[name].ranker or "top_k", **options
    )
    agent = perfrec_agents.make(name, env, **{"steps": 8} if name in REFERENCE_AGENTS else {})
    observation = env.reset(seed=0)[0]
    for _ in range(2):
        action = agent.act(observation)
        assert action in env.action_space
        observation = env.step(action)[0]


@pytest.mark.parametrize("name", ["random", "true_preferences", "centered", "ridge", "strategic", "planner"])
def test_batched_action_matches_single_env_action(name):
    options = {"strategic": {"epochs": 3}, "planner": {"steps": 2, "model_steps": 2}}.get(name, {})
    envs = PerformativeRecVectorEnv(3, device="cpu", **SMALL)
    env = PerformativeRecEnv(**SMALL)
    batch = perfrec_agents.make(name, envs, seed=10, **options).act(envs.reset(seed=0)[0])
    single = perfrec_agents.make(name, env, seed=12, **options).act(env.reset(seed=2)[0])
    assert isinstance(batch, torch.Tensor)
    np.testing.assert_allclose(batch[2], single, atol=2e-3)


def test_the_learners_rank_as_in_the_paper():
    random, accuracy, mmr, non_strategic, strategic = (
        evaluate_agent(name).mean() for name in ("random", "accuracy", "mmr", "non_strategic", "strategic")
    )
    assert accuracy.ndcg_before > 0.9 > 0.8 > random.ndcg_before
    assert strategic.diversity > non_strategic.diversity > accuracy.diversity
    assert mmr.diversity > accuracy.diversity
    assert strategic.reward > max(accuracy.reward, random.reward) + 0.05


def test_centered_is_least_squares_minus_the_mean():
    world = World.from_arrays([[1, 0], [-1, 0], [0, 1], [0, -1]], [range(4)] * 2, [[1, 0], [0, 1]])
    action = get_first_action("centered", PerformativeRecEnv(world))
    np.testing.assert_allclose(action, np.array([[1, -1], [-1, 1]]) / 2**0.5, atol=1e-6)


def test_ridge_combines_the_labels_of_all_rounds():
    world = World.from_arrays([[1, 0], [-1, 0], [0, 1], [0, -1]], [range(4)], [[1, 0]])
    env = PerformativeRecEnv(world)
    agent = perfrec_agents.make("ridge", env, smoothing=0)
    observation = env.reset(seed=0)[0]
    # Each round labels one axis. The slopes are 3/(2 + penalty) and 4/(2 + penalty).
    for round_index, labels, expected in [(0, [3, 0, 0, 0], [1, 0]), (1, [0, 0, 4, 0], [0.6, 0.8])]:
        observation["progress"][0] = round_index / 10
        observation["labels"][0] = np.take(labels, observation["candidates"][0])
        observation["label_mask"][0] = observation["candidates"][0] // 2 == round_index
        np.testing.assert_allclose(agent.act(observation), [expected], atol=1e-6)


def test_ridge_gives_a_user_without_labels_the_estimate_of_the_others():
    world = World.from_arrays([[1, 0], [-1, 0], [0, 1], [0, -1]], [range(4)] * 2, [[0, 1], [1, 0]])
    env = PerformativeRecEnv(world)
    observation = env.reset(seed=0)[0]
    observation["label_mask"][1] = False
    observation["labels"][1] = 0
    np.testing.assert_allclose(perfrec_agents.make("ridge", env).act(observation), [[0, 1]] * 2, atol=1e-6)


def test_repr_shows_the_options():
    agent = perfrec_agents.make("ridge", PerformativeRecEnv(), seed=3, penalty=2)
    assert repr(agent) == "Ridge(seed=3, penalty=2.0, smoothing=0.6, temperature=0.1)"


def test_only_the_agents_that_read_hidden_state_are_privileged():
    env = PerformativeRecEnv()
    assert [name for name, agent_class in AGENTS.items() if agent_class.privileged] == [
        "true_preferences",
        "oracle",
        "greedy_oracle",
    ]
    assert env.step(get_first_action("true_preferences", env))[4]["ndcg"] == pytest.approx(1)
    with pytest.raises(RuntimeError, match="hidden"):
        perfrec_agents.make("planner", env).rules.relevance_fn(None, None)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_non_strategic_is_accuracy_when_whole_lists_are_shown(preset):
    env = PerformativeRecEnv()
    actions = (get_first_action(name, env, preset=preset, epochs=5) for name in ("accuracy", "non_strategic"))
    np.testing.assert_array_equal(*actions)


def test_hybrid_switches_after_five_rounds():
    env = PerformativeRecEnv(**SMALL)
    observation = env.reset(seed=0)[0]
    for round_index, expected_agent in [(4, "strategic"), (5, "accuracy")]:
        observation["progress"][0] = round_index / 10
        actions = (
            perfrec_agents.make(name, env, epochs=5).act(observation) for name in ("hybrid", expected_agent)
        )
        np.testing.assert_array_equal(*actions)


def test_paper_preset_reproduces_a_published_result():
    # §5.2, spread 0.1, λ=1: 0.900 / 0.528. This cell varies little between worlds.
    envs = gym.make_vec("perfrec/Synthetic-v0", 2, alpha=0)
    info = envs.step(get_first_action("strategic", envs, preset="paper"))[4]
    assert info["ndcg_before"].mean() == pytest.approx(0.900, abs=0.03)
    assert info["diversity"].mean() == pytest.approx(0.528, abs=0.04)


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("preset", "world"),
    [
        ("paper", {"n_users": 20, "k": 4}),
        ("default", {"preset": "SyntheticTopK"}),
        ("default", SMALL | {"n_items": 200}),
    ],
    ids=["few features", "dense", "sparse"],
)
def test_a_compiled_learner_matches_eager(preset, world):
    env = PerformativeRecEnv(**world)
    actions = (
        get_first_action("strategic", env, preset=preset, epochs=3, compile=compile)
        for compile in (False, True)
    )
    np.testing.assert_allclose(*actions, atol=1e-3)


def test_per_env_diversity_weight_applies_and_wrong_alpha_lowers_diversity():
    table = evaluate_agent("strategic", diversity_weight=[0, 3])
    low, high = table.groupby("seed").diversity.mean()
    assert high > low + 0.2
    assert (
        evaluate_agent("strategic", assumed_alpha=np.inf).diversity.mean()
        < evaluate_agent("strategic").diversity.mean()
    )


@pytest.mark.parametrize("target", [0.85, 0.93])
def test_a_target_ndcg_is_met_on_the_revealed_labels(target):
    # With every label revealed and exact_labels, validation NDCG is the env's own.
    table = evaluate_agent(
        "strategic", {"labels_per_user": None, "label_noise": 0}, horizon=1, target_ndcg=target
    )
    assert table.ndcg_before.tolist() == pytest.approx([target] * 2, abs=0.0101)


def test_the_base_target_gains_diversity_at_the_ndcg_of_accuracy():
    exact_labels = {"labels_per_user": None, "label_noise": 0}
    accuracy, tuned = (
        evaluate_agent(name, exact_labels, horizon=1, target_ndcg="base").mean()
        for name in ("accuracy", "strategic")
    )
    assert tuned.ndcg_before == pytest.approx(accuracy.ndcg_before, abs=0.0101)
    assert tuned.diversity > accuracy.diversity


@pytest.mark.parametrize(
    "regularizer", ["beta_entropy", lambda items, weights: metrics.beta_entropy(items, weights)]
)
def test_entropy_regularizer_raises_entropy(regularizer):
    assert (
        evaluate_agent("strategic", diversity_fn=regularizer).beta_entropy.mean()
        > evaluate_agent("accuracy").beta_entropy.mean() + 0.2
    )


def test_random_resamples_each_episode_and_is_reproducible():
    env = PerformativeRecEnv()
    observation = env.reset()[0]
    agent = perfrec_agents.make("random", env, seed=1)
    first = agent.act(observation)
    agent.reset()
    assert (agent.act(observation) != first).any()
    np.testing.assert_array_equal(perfrec_agents.make("random", env, seed=1).act(observation), first)


def test_the_planner_beats_strategic_and_centered():
    planner, *others = (evaluate_agent(name).reward.mean() for name in ("planner", "strategic", "centered"))
    assert planner > max(others) + 0.02


@pytest.mark.parametrize(("name", "options"), [("planner", {"steps": 3, "model_steps": 3}), ("ridge", {})])
def test_memory_is_cleared_on_autoreset(name, options):
    envs = PerformativeRecVectorEnv(2, horizon=2, autoreset_mode="SameStep", **SMALL)
    used_agent, new_agent = (perfrec_agents.make(name, envs, **options) for _ in range(2))
    observation = envs.reset(seed=0)[0]
    new_agent.act(observation)
    new_agent.reset()
    for _ in range(2):
        observation = envs.step(used_agent.act(observation))[0]
    np.testing.assert_array_equal(used_agent.act(observation), new_agent.act(observation))


INVALID_REQUESTS = [
    ("stratgic", {}, "Did you mean 'strategic'"),
    ("strategic", {"lambda_": 1}, "Unknown strategic option"),
    ("strategic", {"diversity_weight": -1}, "diversity_weight=-1"),
    ("strategic", {"target_ndcg": 2}, "target_ndcg=2"),
    ("strategic", {"target_ndcg": 0.9, "diversity_weight": 1}, "Drop one"),
    ("strategic", {"preset": "fast"}, "paper_real"),
    ("accuracy", {"diversity_weight": 1}, "λ=0"),
    ("planner", {"depth": 0}, "depth=0"),
    ("planner", {"depth": 10**30}, "depth="),
    ("planner", {"relevance_bonus": 1e300}, "relevance_bonus="),
    ("strategic", {"learning_rate": 1e38}, "learning_rate="),
    ("ridge", {"penalty": 0}, "penalty=0"),
    ("ridge", {"penalty": 1e300}, "penalty="),
    ("ridge", {"temperature": 1e-300}, "temperature="),
    ("mmr", {}, "ranker='mmr'"),
    ("max_flow", {}, "ranker='max_flow'"),
]


@pytest.mark.parametrize(("name", "options", "message"), INVALID_REQUESTS)
def test_make_rejects_invalid_requests(name, options, message):
    with pytest.raises(ValueError, match=message):
        perfrec_agents.make(name, PerformativeRecEnv(), **options)


def test_agent_key_cannot_regenerate_the_world_of_its_seed():
    class WorldRegeneratingAgent(perfrec_agents.BaseAgent):
        def decide(self, observation):
            return env.family.draw(observation.graph.key)[1]

    env = PerformativeRecEnv(preset="SyntheticTopK")
    action = WorldRegeneratingAgent(env.rules, seed=0).act(env.reset(seed=0)[0])
    assert env.step(action)[4]["ndcg_before"] < 0.95
