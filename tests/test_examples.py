"""Every example runs as a user would run it."""

import re
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import perfrec_agents
from perfrec_agents.rl.saved import load_policy
from perfrec_bench import evaluate

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def quick_run_in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PERFREC_QUICK", "1")


@pytest.fixture
def run_example(capsys):
    """Runs an example, and returns its variables and its output."""

    def run_script(name):
        with torch.random.fork_rng(devices=[]):
            namespace = runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return namespace, capsys.readouterr().out

    return run_script


def parse_numbers(pattern, text):
    """Return the numbers at the positions of # in `pattern`, with a row for each match."""
    return np.array(re.findall(pattern.replace("#", r"(-?[\d.]*\d)"), text), dtype=float)


def test_every_example_has_a_test():
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert [path.name for path in (ROOT / "examples").glob("*.py") if path.stem not in tests] == []


def test_loop_prints_five_rewards_that_equal_ndcg_plus_diversity(run_example):
    reward, ndcg, diversity = parse_numbers(r"reward # = NDCG # \+ diversity #", run_example("loop.py")[1]).T
    assert len(reward) == 5
    assert reward.min() > 1.15
    np.testing.assert_allclose(ndcg + diversity, reward, atol=0.002)


def test_custom_agent_outperforms_random(run_example):
    smoothed, random = parse_numbers("'reward': #", run_example("own_agent.py")[1])
    assert smoothed > random + 0.15


def test_custom_creators_change_the_metrics(run_example):
    default_metrics, custom_metrics = parse_numbers(
        "'ndcg': #, 'diversity': #", run_example("own_creators.py")[1]
    )
    assert 0.003 < np.abs(default_metrics - custom_metrics).max() < 0.1


def test_training_on_the_custom_diversity_maximizes_it(run_example):
    *built_in_results, custom_result = parse_numbers("diversity #", run_example("own_diversity.py")[1])
    assert custom_result > 1.5 * max(built_in_results)


def test_world_from_dataframes_predicts_held_out_ratings(run_example):
    namespace, output = run_example("own_ratings.py")
    assert sorted(namespace["world"].user_ids) == sorted(f"reader-{reader}" for reader in range(80))
    assert namespace["world"].provenance["held_out_accuracy"] > 0.65
    ((reward, ndcg, diversity),) = parse_numbers("earn #: NDCG #, diversity #", output)
    assert reward == pytest.approx(ndcg + diversity, abs=0.002)


def test_existing_embeddings_rank_well_and_lower_diversity(run_example):
    namespace, _ = run_example("status_quo.py")
    # Its rows were shuffled, so a high NDCG shows that they were matched to the users again.
    assert namespace["results"].groupby("agent")["ndcg"].mean()["status quo"] > 0.93
    assert namespace["rounds"]["diversity"].is_monotonic_decreasing


def test_backpropagation_saves_a_privileged_policy_with_the_printed_reward(run_example):
    namespace, output = run_example("backprop_rollout.py")
    policy = load_policy("backprop.safetensors")
    assert policy.privileged
    assert policy.network.head.weight.abs().max() > 0
    reward = evaluate(policy, gym.make(namespace["ENV_ID"]))["reward"].mean()
    assert parse_numbers("rankings: reward #", output) == pytest.approx([reward], abs=0.001)


def test_single_file_ppo_learns(run_example, monkeypatch):
    monkeypatch.delenv("PERFREC_QUICK")
    curve = parse_numbers("steps: reward #", run_example("ppo_single_file.py")[1])
    assert curve[-1] > curve[0] + 0.3


def test_sb3_policy_runs_on_twice_as_many_users(run_example):
    namespace, output = run_example("train_with_sb3.py")
    assert namespace["policy"].network.head.weight.abs().max() > 0
    env = gym.make("perfrec/Synthetic-v0", n_users=400)
    policies = perfrec_agents.make("random", env), namespace["policy"]
    rewards = [evaluate(policy, env)["reward"].mean() for policy in policies]
    assert parse_numbers(r"400 users, \D+ #", output) == pytest.approx(rewards, abs=0.001)
    assert len(parse_numbers(r"Tiny, \D+ #", output)) == 3


def test_saved_knob_models_get_the_same_reward_on_the_underlying_id(run_example):
    output = run_example("knobs_with_sb3.py")[1]
    envs = gym.make_vec("perfrec/SyntheticTopK-v0", 5)
    rewards = [
        evaluate(load_policy(f"sb3:knobs-{name}.zip"), envs, range(5))["reward"].mean()
        for name in ("ppo", "sac")
    ]
    assert parse_numbers("earns #", output) == pytest.approx(rewards, abs=0.003)


def test_saved_per_user_model_gets_the_printed_reward(run_example):
    namespace, output = run_example("per_user_with_sb3.py")
    reward = evaluate(load_policy("sb3:per-user.zip"), namespace["test_envs"])["reward"].mean()
    assert parse_numbers("PPO earns #", output) == pytest.approx([reward], abs=0.001)
    assert len((ROOT / "examples" / "per_user_with_sb3.py").read_text("utf-8").splitlines()) < 30


def test_torchrl_saves_the_actor_that_it_trained(run_example):
    pytest.importorskip("torchrl")
    namespace, _ = run_example("knobs_with_torchrl.py")
    summary = torch.linspace(-1, 1, 8)
    torch.manual_seed(namespace["SEED"])
    untrained = namespace["create_network"](3)(summary)
    saved = load_policy("torchrl.safetensors").network.layers(summary)
    assert torch.equal(saved, namespace["noisy_knobs"](summary)[0])
    assert 0 < (saved - untrained).abs().max() < 1


def test_minari_replays_what_it_logged(run_example, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "")  # So that the value which the example sets is undone.
    namespace, output = run_example("collect_with_minari.py")
    ((logged, replayed),) = parse_numbers("# logged, # replayed", output)
    infos = namespace["episode"].infos
    assert logged == replayed == pytest.approx(infos["ndcg"][1] + infos["diversity"][1], abs=0.001)


def test_first_knob_trades_ndcg_and_relevance_for_diversity(run_example):
    steps = np.diff(
        parse_numbers("NDCG #, diversity #, relevance #", run_example("multi_objective.py")[1]), axis=0
    )
    assert np.sign(steps).tolist() == [[-1, 1, -1]] * 2


def test_tree_search_outperforms_the_fixed_action(run_example):
    fixed, searched = parse_numbers("earn #", run_example("tree_search.py")[1])
    assert searched > fixed + 0.01


def test_als_ranks_far_better_than_random(run_example):
    namespace, output = run_example("scores_from_als.py")
    als, random = parse_numbers("'ndcg': #", output)
    assert als > random
    # Responding creators make all candidates relevant, so ranking matters more when they are frozen.
    env = gym.make("perfrec/SyntheticTopK-v0", action="scores", alpha=float("inf"), horizon=2)
    agents = (namespace["ALS"](env), perfrec_agents.make("random", env))
    als, random = (evaluate(agent, env, seeds=[0])["ndcg"].mean() for agent in agents)
    assert als > random + 0.2


def test_knobs_code_in_the_rl_page_plots_a_curve():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "rl.md").read_text("utf-8"), re.DOTALL)
    (code,) = [block for block in blocks if "results_plotter" in block]
    namespace = {}
    with torch.random.fork_rng(devices=[]):
        exec(code.replace("20_000", "64").replace("seed=0", "seed=0, n_steps=64"), namespace)
    (points,) = namespace["plt"].gca().collections
    namespace["plt"].close()
    assert points.get_offsets()[:, 0].tolist() == [10, 20, 30, 40, 50, 60]
    assert Path("curve.png").exists()
    assert load_policy("sb3:ppo.zip").policy.action_space.shape == (3,)
