"""Nothing that an unprivileged policy receives holds, regenerates or changes the evaluation world."""

import contextlib
import copy
import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch

import perfrec_agents
from perfrec_agents import BaseAgent
from perfrec_bench import Entry, Plan, RunFailed, Scenario, evaluate, read_sweep, record, run, suite
from perfrec_bench.evaluation import open_episode, open_scenario
from perfrec_env import World, ranking

ENV_ID = "perfrec/SyntheticTopK-v0"
SIZES = {"n_users": 8, "n_items": 20, "n_candidates": 12, "n_features": 6, "preference_spread": 3.0}
RULES = {"k": 3, "horizon": 3, "labels_per_user": 4}
GENERATED = Scenario("generated", ENV_ID, SIZES | RULES)
FIXED = Scenario("fixed", ENV_ID, SIZES | RULES | {"world_seed": 0})
ONES = np.ones((8, 6))


def run_factory(out, factory, scenario=GENERATED, **env_options):
    return run(Plan([scenario], [Entry("custom", factory, env_options=env_options)], range(2)), out, 1)


def create_constant_policy(action):
    return lambda observation: action


def generate_preferences(seed):
    return World.synthetic(int(seed), **SIZES).preferences


def reset_with_policy_seed(env, seed):
    env.reset(seed=seed)
    return create_constant_policy(env.unwrapped.state.preferences)


def search_small_seeds(env):
    preferences_by_features = {}
    for seed in [0, 1, 0.0, 1.0]:
        features = env.reset(seed=seed)[0]["item_features"]
        preferences_by_features[features.tobytes()] = env.unwrapped.state.preferences
    return lambda observation: preferences_by_features.get(observation["item_features"].tobytes(), ONES)


def reset_vector_env(envs):
    envs.reset(seed=0)
    return lambda observation: envs.unwrapped.state.preferences


reset_vector_env.batched = True


class SeedRegeneratingAgent(BaseAgent):
    def __init__(self, rules, seeds):
        super().__init__(rules, seeds)
        self.preferences = torch.tensor(np.stack([generate_preferences(seed) for seed in seeds]))

    def decide(self, observation):
        return self.preferences


def rank_by_labels(env):
    return create_constant_policy(ONES)


rank_by_labels.ranker = lambda scores, state, rules: ranking.top_k(state.labels, state, rules)


@pytest.mark.parametrize(
    "factory",
    [
        reset_with_policy_seed,
        search_small_seeds,
        reset_vector_env,
        SeedRegeneratingAgent,
        rank_by_labels,
        lambda env, seed: create_constant_policy(generate_preferences(seed)),
        lambda env: create_constant_policy(generate_preferences(torch.initial_seed())),
        lambda env: create_constant_policy(generate_preferences(np.random.get_state()[1][0])),
        lambda env: create_constant_policy(
            generate_preferences(env.action_space.np_random.bit_generator.seed_seq.entropy)
        ),
    ],
)
def test_inputs_of_a_factory_generate_other_worlds(tmp_path, factory):
    results = run_factory(tmp_path, factory)
    assert results.query("round == 1")["ndcg_before"].max() < 0.9  # The true preferences give 1.
    assert not results["privileged"].any()


def test_default_seeds_start_at_one_billion(tmp_path):
    (tmp_path / "sweep.toml").write_text("seeds = 5")
    plans = [
        Plan([GENERATED], [Entry("a", "random")]),
        suite("standard-v2"),
        read_sweep(tmp_path / "sweep.toml"),
    ]
    assert {plan.seeds for plan in plans} == {tuple(range(10**9, 10**9 + 5))}
    table = evaluate(create_constant_policy(ONES), gym.make(ENV_ID, **SIZES, horizon=1))
    assert table["seed"].tolist() == list(range(10**9, 10**9 + 10))


def test_training_on_the_factory_env_does_not_affect_the_episode(tmp_path):
    def train(envs, seed):
        np.random.seed(seed[0])  # As SB3 does.
        envs.reset(seed=0)
        assert torch.equal(envs.unwrapped.state.preferences[0], torch.tensor(generate_preferences(2**62)))

        def act(observation):
            envs.step(ONES[None])
            return ONES[None]

        return act

    train.batched = True
    results = run_factory(tmp_path, train)
    assert results["round"].tolist() == [1, 2, 3] * 2
    assert not results["privileged"].any()


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    "read_hidden_state",
    [
        lambda env: env.state,
        lambda env: env.get_state(),
        lambda env: env.world.preferences,
        lambda env: env.world.relevance_fn,
        lambda env: env.step(env.action_space.sample()),
        lambda env: copy.deepcopy(env).state,
        lambda env: pickle.loads(pickle.dumps(env)).step(env.action_space.sample()),
    ],
)
def test_hidden_state_of_a_fixed_world_needs_privileged(tmp_path, read_hidden_state, batched):
    def factory(env):
        env.reset()
        read_hidden_state(env.unwrapped)

    factory.batched = batched
    with pytest.raises(RunFailed, match="privileged = True"):
        run_factory(tmp_path, factory, FIXED)


def test_env_of_a_fixed_world_holds_public_data_only(tmp_path):
    world = World.synthetic(0, **SIZES)

    def factory(env):
        assert world.preferences[0].tobytes() not in pickle.dumps(env)
        assert "seed" not in env.unwrapped.world.provenance
        assert env.unwrapped.world.user_ids == world.user_ids
        assert env.unwrapped.rules.options["k"] == 3
        np.testing.assert_array_equal(env.unwrapped.world.item_features, world.item_features)
        with pytest.raises(RuntimeError, match="hidden"):
            env.unwrapped.rules.relevance_fn(torch.ones(1, 6), torch.ones(6))
        return perfrec_agents.make("centered", env)

    entries = [Entry("custom", factory), Entry("built-in", "centered")]
    results = run(Plan([FIXED], entries, [0]), tmp_path, 1)
    np.testing.assert_allclose(results["reward"][:3], results["reward"][3:], atol=1e-4)
    assert not results["privileged"].any()


def test_resets_on_a_fixed_world_reveal_no_further_label(tmp_path):
    def factory(env):
        revealed = np.any([env.reset(seed=seed)[0]["label_mask"] for seed in range(5)], axis=0)

        def act(observation):
            assert observation["progress"] > 0 or np.array_equal(revealed, observation["label_mask"])
            return ONES

        return act

    assert not run_factory(tmp_path, factory, FIXED)["privileged"].any()


def overwrite_env_inputs(env):
    env.unwrapped.rules.alpha.zero_()
    env.unwrapped.rules.options["alpha"].zero_()
    if env.unwrapped.world is not None:
        env.unwrapped.world.item_features[:] = 0

    def act(observation):
        for array in observation.values():
            array[...] = 0
        return ONES

    return act


class RuleOverwritingAgent(BaseAgent):
    def decide(self, observation):
        self.rules.alpha.zero_()
        return torch.ones(1, 8, 6)


def overwrite_ranker_inputs(scores, state, rules):
    indices = ranking.top_k(scores, state, rules)
    for tensor in (rules.alpha, state.features, scores):
        tensor.zero_()
    return indices


@pytest.mark.parametrize("scenario", [GENERATED, FIXED], ids=["generated", "fixed"])
def test_writing_to_inputs_does_not_change_the_episode(tmp_path, scenario):
    scenario = Scenario("costs", ENV_ID, scenario.options | {"alpha": torch.tensor([0.5, 9.0] * 10)})
    entries = [
        Entry("expected", lambda env: create_constant_policy(ONES)),
        Entry("factory", overwrite_env_inputs),
        Entry("subclass", RuleOverwritingAgent),
        Entry(
            "ranker",
            lambda env: create_constant_policy(ONES),
            env_options={"ranker": overwrite_ranker_inputs},
        ),
    ]
    rewards = run(Plan([scenario], entries, [0]), tmp_path, 1)["reward"].to_numpy().reshape(4, 3)
    np.testing.assert_allclose(rewards, rewards[[0, 0, 0, 0]], atol=1e-4)
    assert scenario.options["alpha"].min() == 0.5


def test_recording_applies_the_same_rules(tmp_path, own_policies):
    world = World.synthetic(0, **SIZES)
    record(world, "own_policies:make_privileged", tmp_path / "privileged", **RULES)
    assert json.loads((tmp_path / "privileged/settings.json").read_text())["privileged"]
    with pytest.raises(AttributeError, match="privileged = True"):
        record(world, "own_policies:make_state_reader", tmp_path / "unprivileged", **RULES)


def test_custom_creators_of_an_entry_mark_it_as_privileged(tmp_path):
    assert run_factory(tmp_path, "random", creators=lambda state, *_: state.features)["privileged"].all()


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    "advance", [lambda env: env.step(env.action_space.sample()), lambda env: env.reset()]
)
def test_stepping_or_resetting_the_evaluated_env_fails(tmp_path, advance, batched):
    def factory(env):
        def act(observation):
            with contextlib.suppress(gym.error.ResetNeeded):
                advance(env)
            return env.action_space.sample()

        return act

    factory.privileged = True
    factory.batched = batched
    with pytest.raises(RunFailed, match="stepped or reset the env") as error:
        run_factory(tmp_path, factory)
    assert error.value.results.empty
    env = gym.make(ENV_ID, **SIZES)
    with pytest.raises(ValueError, match="stepped or reset the env"):
        evaluate(factory(env), env)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda env: perfrec_agents.make("true_preferences", env), "another env"),
        (
            lambda env: perfrec_agents.make("strategic", gym.make(ENV_ID, **SIZES, **RULES | {"horizon": 9})),
            "horizon=9",
        ),
        (
            lambda env: perfrec_agents.make("mmr", gym.make(ENV_ID, **SIZES, **RULES, ranker="mmr")),
            "ranker='mmr'",
        ),
    ],
)
def test_a_factory_that_returns_an_agent_for_another_env_fails(tmp_path, factory, message):
    with pytest.raises(RunFailed, match=message):
        run_factory(tmp_path, factory)


def test_env_of_a_platform_has_the_history_but_no_click_model():
    world = World.synthetic_platform(0, n_users=20, n_items=40)

    def factory(env):
        public_world = env.unwrapped.world
        assert (public_world.interactions != world.interactions).nnz == 0
        assert not hasattr(public_world, "click_model")
        assert world.preferences[0].tobytes() not in pickle.dumps(env)
        return create_constant_policy(np.tile(np.arange(3), (20, 1)))

    scenario = Scenario("platform", "perfrec/Platform-v0", {"world": world, "k": 3, "horizon": 2})
    with open_episode(open_scenario(scenario)[0], Entry("custom", factory), seed=0) as runner:
        assert len(list(runner.iter_rounds(runner.reset()))) == 2


def test_blind_is_not_built_from_the_public_rules_of_a_fixed_world(tmp_path):
    with pytest.raises(RunFailed, match="Name 'blind' as the agent"):
        run_factory(tmp_path, lambda env: perfrec_agents.make("blind", env), FIXED)
