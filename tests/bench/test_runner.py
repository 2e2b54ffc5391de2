import random
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

import perfrec_agents
from perfrec_agents.rl.graph_policy import GraphPolicy
from perfrec_agents.rl.saved import TrainedPolicy, load_policy
from perfrec_bench import Entry, Plan, RunFailed, Scenario, evaluate, leaderboard, load_results, run
from perfrec_bench.evaluation.training_envs import derive_policy_seed
from perfrec_env import World

pytestmark = pytest.mark.usefixtures("own_policies")

ENV_ID = "perfrec/SyntheticTopK-v0"
SIZES = {"n_users": 6, "n_items": 12, "n_candidates": 5, "n_features": 3}
SMALL = {**SIZES, "k": 2, "horizon": 2}
SCORES = ["seed", "round", "reward", "ndcg", "diversity", "relevance", "coverage"]


def create_plan(*agents, **changes):
    entries = [agent if isinstance(agent, Entry) else Entry(str(agent), agent) for agent in agents]
    defaults = {"scenarios": [Scenario("small", ENV_ID, SMALL)], "seeds": range(4), "block": 3}
    return Plan(entries=entries, **defaults | changes)


def assert_same_scores(results, agent, expected):
    rows = results[results["agent"] == agent]
    np.testing.assert_allclose(rows[SCORES], expected[SCORES], atol=1e-4)


def evaluate_each_seed(make_policy, **options):
    env = gym.make(ENV_ID, **SMALL, **options)
    return pd.concat(evaluate(make_policy(env, seed), env, [seed]) for seed in range(4))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_agents_score_as_on_single_envs_and_get_their_ranker(tmp_path):
    results = run(create_plan("random", "true_preferences", "mmr"), tmp_path, workers=1)
    assert_same_scores(
        results, "random", evaluate_each_seed(lambda env, seed: perfrec_agents.make("random", env, seed))
    )
    labels = results[["agent", "ranker", "privileged"]].drop_duplicates().to_numpy().tolist()
    assert labels == [["random", "top_k", False], ["true_preferences", "top_k", True], ["mmr", "mmr", False]]
    pd.testing.assert_frame_equal(load_results(tmp_path), results)


def test_a_policy_for_single_observations_keeps_state_for_each_seed(tmp_path):
    from own_policies import StatefulPolicy

    results = run(
        create_plan(Entry("custom", "own_policies:StatefulPolicy", {"weight": 0.2})), tmp_path, workers=1
    )
    assert_same_scores(
        results,
        "custom",
        evaluate_each_seed(lambda env, seed: StatefulPolicy(env, derive_policy_seed(seed), 0.2)),
    )


def test_every_factory_type(tmp_path):
    names = [
        f"own_policies:{name}"
        for name in ("make_constant", "make_batched_constant", "ConstantAgent", "make_privileged")
    ]
    results = run(create_plan(*names, "true_preferences"), tmp_path, workers=1)
    for name in names[:3]:
        assert_same_scores(results, name, evaluate_each_seed(lambda env, seed: lambda _: np.ones((6, 3))))
    assert_same_scores(results, names[3], results[results["agent"] == "true_preferences"])
    assert set(results.loc[results["privileged"], "agent"]) == {names[3], "true_preferences"}


def test_results_do_not_depend_on_the_other_agents_or_on_global_state(tmp_path):
    agents = "strategic", "own_policies:make_global_rng_policy"
    together = run(create_plan("centered", *agents, Entry("again", agents[1])), tmp_path / "all", workers=1)
    for index, agent in enumerate(agents):
        np.random.rand()
        random.random()
        torch.rand(1)
        before = random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()
        alone = run(create_plan(agent), tmp_path / str(index), workers=1)
        assert before == (random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist())
        rows = together[together["agent"] == agent].reset_index(drop=True)
        pd.testing.assert_frame_equal(rows, alone, check_exact=True)


def add_noise_to_batch(envs):
    return lambda observation: np.random.normal(size=envs.action_space.shape) + observation["labels"].mean()


add_noise_to_batch.batched = True


def move_items_at_random(state, embeddings, rules):
    return torch.nn.functional.normalize(torch.randn_like(state.features), dim=-1)


@pytest.mark.parametrize(
    "entry",
    [
        Entry("a", "own_policies:make_global_rng_policy"),
        Entry("a", add_noise_to_batch),
        Entry("a", "centered", env_options={"creators": move_items_at_random}),
    ],
)
def test_custom_code_scores_a_seed_independently_of_the_other_seeds(tmp_path, entry):
    together = run(create_plan(entry, seeds=range(3)), tmp_path / "together", workers=1)
    alone = run(create_plan(entry, seeds=[1]), tmp_path / "alone", workers=1)
    pd.testing.assert_frame_equal(together.query("seed == 1").reset_index(drop=True), alone, check_exact=True)


def test_built_in_agents_score_a_seed_independently_of_the_batch_up_to_rounding(tmp_path):
    agents = ["random", "centered", "contrarian", "constant_knobs", "pretrained"]
    together = run(create_plan(*agents, seeds=range(3)), tmp_path / "together", workers=1)
    alone = run(create_plan(*agents, seeds=[1]), tmp_path / "alone", workers=1)
    np.testing.assert_allclose(together.query("seed == 1")["reward"], alone["reward"], atol=1e-4)


def test_tensors_on_a_device_give_the_same_results(tmp_path):
    plan = create_plan("centered", "own_policies:make_batched_constant", "own_policies:make_constant")
    expected = run(plan, tmp_path / "arrays", workers=1)
    pd.testing.assert_frame_equal(run(plan, tmp_path / "tensors", workers=1, device="cpu:0"), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"device": "abacus"}, "device='abacus'"), ({"timeout": 0}, "timeout=0"), ({"workers": 0}, "workers=0")],
)
def test_invalid_arguments_are_rejected_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        run(create_plan("random"), tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_batched_options_match_separate_entries(tmp_path):
    separate_entries = [
        Entry(f"separate {weight}", "strategic", {"diversity_weight": weight}) for weight in (0, 3)
    ]
    batched = Entry("both", "strategic", batched={"diversity_weight": [0, 3]})
    one_round = [Scenario("small", ENV_ID, SMALL | {"horizon": 1})]
    results = run(create_plan(batched, *separate_entries, scenarios=one_round), tmp_path, workers=1)
    means = results.groupby("agent")[["diversity", "diversity_weight"]].mean()
    assert means["diversity"]["separate 3"] > means["diversity"]["separate 0"] + 0.05
    for weight in (0, 3):
        label = f"both diversity_weight={weight}"
        assert means["diversity_weight"][label] == weight
        assert means["diversity"][label] == pytest.approx(means["diversity"][f"separate {weight}"], abs=0.01)


def test_a_batched_cost_is_one_for_each_env_even_with_as_many_envs_as_items(tmp_path):
    costs = [0.1, 50]
    one_round = [Scenario("small", ENV_ID, SMALL | {"horizon": 1})]
    separate_entries = [Entry(f"separate {cost}", "strategic", {"assumed_alpha": cost}) for cost in costs]
    batched = Entry("both", "strategic", batched={"assumed_alpha": costs})
    results = run(
        create_plan(batched, *separate_entries, scenarios=one_round, seeds=range(6), block=6),
        tmp_path,
        workers=1,
    )
    means = results.groupby("agent")["reward"].mean()
    assert means["separate 0.1"] != pytest.approx(means["separate 50"], abs=0.01)
    for cost in costs:
        assert means[f"both assumed_alpha={cost}"] == pytest.approx(means[f"separate {cost}"], abs=0.002)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("make_raising", "ZeroDivisionError"),
        ("make_nan", "nan"),
        ("make_transposed", r"\(3, 6\), not \(6, 3\)"),
        ("exit_interpreter", "SystemExit"),
        ("fail_on_seed_3", "ZeroDivisionError"),
        ("make_state_reader", "privileged"),
    ],
)
def test_a_failing_policy_is_named_and_the_rest_finish(tmp_path, name, message):
    with pytest.raises(RunFailed, match=f"own_policies:{name} failed on small: .*{message}") as error:
        run(create_plan("random", f"own_policies:{name}", "centered"), tmp_path, workers=1)
    assert error.value.results["agent"].value_counts().to_dict() == {"random": 8, "centered": 8}


def test_resuming_runs_only_missing_and_corrupt_jobs(tmp_path):
    first = run(create_plan("random", "centered"), tmp_path, workers=1)
    deleted_path, corrupt_path, *_ = (tmp_path / "pieces").iterdir()
    deleted_path.unlink()
    corrupt_path.write_text('{"scores": [')
    updates = []
    again = run(
        create_plan("random", "centered"),
        tmp_path,
        workers=1,
        progress=lambda *update: updates.append(update[:2]),
    )
    assert updates == [(2, 4), (3, 4), (4, 4)]
    pd.testing.assert_frame_equal(again, first, check_exact=True)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (create_plan("random", block=2), "block was 3 and is now 2"),
        (create_plan(Entry("random", "centered")), "agent was random and is now centered"),
        (create_plan(Entry("random", "random", env_options={"k": 1})), "k was not set"),
        (create_plan("random", scenarios=[Scenario("small", ENV_ID, SMALL | {"alpha": 2})]), "alpha was"),
    ],
)
def test_conflicting_settings_are_rejected(tmp_path, other, message):
    run(create_plan("random"), tmp_path, workers=1)
    before = read_files(tmp_path)
    with pytest.raises(FileExistsError, match=message):
        run(other, tmp_path, workers=1)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("name", ["results.csv", "run.json"])
def test_an_unrelated_directory_is_rejected(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises((FileExistsError, ValueError), match="directory"):
        run(create_plan("random"), tmp_path, workers=1)
    assert read_files(tmp_path) == {tmp_path / name: b"{}"}


def test_a_world_is_identified_by_its_contents(tmp_path):
    world = World.synthetic(0, **SIZES)
    path = tmp_path / "a.world"
    world.save(path)
    plan = create_plan("random", scenarios=[Scenario("custom", options={"world": path, "horizon": 1})])
    assert set(run(plan, tmp_path / "out", workers=1)["world"]) == {world.fingerprint}
    World.synthetic(1, **SIZES).save(path)
    with pytest.raises(FileExistsError, match=f"world was {world.fingerprint}"):
        run(plan, tmp_path / "out", workers=1)


def save_policy(path, seed, trained_on=range(100, 200)):
    network = GraphPolicy()
    generator = torch.Generator().manual_seed(seed)
    for weight in network.parameters():
        weight.data.normal_(0, 0.3, generator=generator)
    TrainedPolicy(network, trained_on).save(path)


def test_a_directory_of_training_runs_is_one_entry(tmp_path):
    directory = tmp_path / "trained"
    for seed in range(2):
        save_policy(directory / f"run{seed}.safetensors", seed)
    World.synthetic(0, **SIZES).save(directory / "world.safetensors")
    (directory / "curve.csv").touch()
    trained = create_plan(Entry("ppo", directory))
    results = run(trained, tmp_path / "out", workers=1)
    expected = evaluate_each_seed(lambda env, seed: load_policy(directory / "run1.safetensors"))
    assert_same_scores(results[results["run"] == "run1"], "ppo", expected)
    assert leaderboard(results)[["agent", "seeds", "runs"]].to_numpy().tolist() == [["ppo", 4, 2]]
    with pytest.raises(ValueError, match="trained on seed 100"):
        run(replace(trained, seeds=[99, 100]), tmp_path / "leak", workers=1)
    save_policy(directory / "run1.safetensors", 5)
    again = run(trained, tmp_path / "out", workers=1)
    assert_same_scores(
        again[again["run"] == "run1"],
        "ppo",
        evaluate_each_seed(lambda *_: load_policy(directory / "run1.safetensors")),
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (Entry("a", "stratgic"), "Did you mean 'strategic'"),
        (Entry("a", "strategic", {"speed": 1}), "a on small: .*speed"),
        (Entry("a", "random", env_options={"n_users": 3}), "n_users"),
        (Entry("a", "no_such_module:make"), "Can't import"),
        (Entry("a", "own_policies:absent"), "Can't import"),
        (Entry("a", "own_policies:make_constant", batched={"x": [1]}), "can't batch"),
        (Entry("a", "absent.safetensors"), "no saved policy"),
    ],
)
def test_invalid_entries_are_rejected_before_anything_is_written(tmp_path, entry, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        run(create_plan("random", entry), tmp_path / "out", workers=1)
    assert not (tmp_path / "out").exists()


def test_a_factory_may_name_types_that_only_a_checker_imports(tmp_path):
    def make_policy(env: Unimported, seed: int):  # noqa: F821
        return lambda observation: np.full((6, 3), 1 + seed % 2)

    assert len(run(create_plan(Entry("typed", make_policy)), tmp_path, workers=1)) == 8
