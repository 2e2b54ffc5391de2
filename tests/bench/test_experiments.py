"""`run_experiment`: what each design estimates, and what each arm observes."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch

import perfrec_agents
from perfrec_agents.recommenders import PopularRecommender
from perfrec_agents.rl.graph_policy import GraphPolicy
from perfrec_agents.rl.saved import TrainedPolicy
from perfrec_bench import Entry, Scenario, evaluate, run_experiment
from perfrec_env import World
from perfrec_env.ranking import top_k

ENV_ID = "perfrec/SyntheticTopK-v0"
SMALL = {"n_users": 40, "n_items": 60, "n_features": 4, "n_candidates": 12, "k": 3}
SMALL_PLATFORM = {"n_users": 30, "n_items": 60, "k": 4, "horizon": 6}


def create_scenario(**options):
    return Scenario("small", ENV_ID, SMALL | options)


def create_platform(**options):
    return Scenario("platform", "perfrec/Platform-v0", SMALL_PLATFORM | options)


def compute_effects(control, treatment, scenario, seed_count=1, **options):
    seeds = range(500, 500 + seed_count)
    effects = run_experiment(
        control, treatment, scenario, seeds=seeds, block=seed_count, workers=1, **options
    )
    return effects.set_index(["design", "metric"])


def record_test_episode(scenario, design, **options):
    """Run one test of two policies that take single observations, and return what each arm observed."""
    episodes = {"control": [], "treatment": []}

    def make_recorder(env, arm):
        observations = []
        episodes[arm].append(observations)

        def act(observation):
            observations.append(copy.deepcopy(observation))
            for values in observation.values():
                values[...] = 0
            return env.action_space.sample()

        return act

    arms = [Entry(arm, make_recorder, {"arm": arm}) for arm in episodes]
    compute_effects(*arms, scenario, designs=design, **options)
    # Each arm's first episode is its launch.
    return [
        {name: np.stack([observation[name] for observation in arm[1]]) for name in arm[1][0]}
        for arm in episodes.values()
    ]


def test_user_split_has_the_wrong_sign_when_creators_respond():
    effects = compute_effects("true_preferences", "centered", ENV_ID, 3, designs=["user", "catalog"])
    user = effects.loc["user", "reward"]
    assert user["launch_effect"] == pytest.approx(0.188, abs=0.02)
    assert user["estimate"] == pytest.approx(-0.013, abs=0.004)
    assert user["bias"] == pytest.approx(user["estimate"] - user["launch_effect"])
    assert user[["coverage", "significant_rate", "wrong_decision_rate"]].tolist() == [0, 1, 1]
    assert effects.loc[("catalog", "reward"), "wrong_decision_rate"] == 0


def test_launch_effect_is_the_difference_of_two_evaluations():
    effects = compute_effects("ridge", "centered", create_scenario(), designs="user", duration=2)
    env = gym.make(ENV_ID, **SMALL)
    control, treatment = (
        evaluate(perfrec_agents.make(name, env, 500), env, [500]).mean() for name in ("ridge", "centered")
    )
    for metric in "reward", "ndcg", "diversity", "relevance":
        expected = treatment[metric] - control[metric]
        assert effects.loc[("user", metric), "launch_effect"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("logs", ["shared", "separate"])
def test_identical_arms_cover_zero_at_the_nominal_rate(logs):
    scenario = create_scenario(n_users=30, n_items=30, n_candidates=8, k=2, horizon=8)
    effects = compute_effects("centered", "centered", scenario, 80, logs=logs)
    assert (effects["launch_effect"] == 0).all()
    assert (effects["wrong_decision_rate"] == 0).all()
    assert effects["coverage"].groupby("design").mean().between(0.9, 0.995).all()
    assert effects["coverage"].min() >= 0.87


def test_user_split_is_unbiased_with_frozen_creators_and_separate_logs():
    scenario = create_scenario(alpha=np.inf, horizon=3)
    effects = compute_effects("random", "true_preferences", scenario, 60, designs="user", logs="separate")
    reward = effects.loc["user", "reward"]
    assert reward["launch_effect"] > 0.1
    assert reward["bias_low"] < 0 < reward["bias_high"]
    assert reward["coverage"] >= 0.88


def test_cluster_split_recovers_the_launch_effect_on_disjoint_blocks():
    scenario = create_scenario(graph="blocks", n_users=60, horizon=5)
    effects = compute_effects("true_preferences", "random", scenario, 60, designs=["user", "cluster"])
    cluster = effects.loc["cluster", "relevance"]
    assert cluster["units"] == 5
    assert cluster["bias_low"] < 0 < cluster["bias_high"]
    assert cluster["coverage"] >= 0.88
    assert abs(effects.loc[("user", "relevance"), "bias"]) > 0.5 * abs(cluster["launch_effect"]) > 0.1


def test_switchback_is_exact_without_carryover_and_a_washout_reduces_carryover():
    frozen = create_scenario(alpha=np.inf, labels_per_user=None, label_noise=0)
    effects = compute_effects("true_preferences", "centered", frozen, designs="switchback", logs="separate")
    assert effects["bias"].abs().max() < 1e-5 < effects["launch_effect"].abs().min()

    slow = create_scenario(horizon=20, alpha=1.0)
    biases = [
        compute_effects(
            "true_preferences", "centered", slow, 4, designs="switchback", period=5, washout=washout
        ).loc[("switchback", "diversity"), "bias"]
        for washout in (0, 4)
    ]
    assert abs(biases[1]) < 0.7 * abs(biases[0])


@pytest.mark.parametrize("scenario", [create_scenario(feedback="clicks"), create_platform()])
def test_separate_logs_hide_the_other_arms_users(scenario):
    control, treatment = record_test_episode(
        scenario, "user", logs="separate", treated_fraction=0.2, duration=4
    )
    is_treated = treatment["label_mask"].any(axis=(0, 2))
    assert len(treatment["labels"]) == 4
    assert is_treated.mean() == 0.2
    for name in "labels", "label_mask", "candidates", "candidate_mask":
        assert not control[name][:, is_treated].any()
        assert not treatment[name][:, ~is_treated].any()
        assert control[name].any()


def test_shared_logs_give_each_arm_its_own_copy_of_every_label():
    control, treatment = record_test_episode(create_scenario(), "user")
    assert control["label_mask"].any(axis=2).all()
    np.testing.assert_array_equal(control["labels"], treatment["labels"])


def test_switchback_policies_observe_every_round_and_log_only_their_own():
    scenario = create_scenario(feedback="clicks", horizon=8)
    control, treatment = record_test_episode(scenario, "switchback", logs="separate", period=2)
    assert (
        control["progress"].ravel().tolist() == treatment["progress"].ravel().tolist() == [*np.arange(8) / 8]
    )
    is_control_log, is_treatment_log = (arm["label_mask"].any(axis=(1, 2)) for arm in (control, treatment))
    assert (is_control_log != is_treatment_log).all()
    # An observation holds the clicks of the round before it.
    assert (is_treatment_log[1:7:2] == is_treatment_log[2:8:2]).all()
    assert control["candidate_mask"].all()


def test_recommender_with_separate_logs_trains_on_its_own_clicks_but_excludes_all_consumed_items():
    instances = []

    class RecordingRecommender(PopularRecommender):
        def fit(self, interactions):
            if self not in instances:
                instances.append(self)
            self.likes = interactions.toarray() > 0
            super().fit(interactions)

        def recommend_with_scores(self, k, exclude):
            self.consumed = exclude.toarray() > 0
            return super().recommend_with_scores(k, exclude)

        __eq__ = object.__eq__

    arm = Entry("recording", RecordingRecommender, {"retrain_interval": 1})
    compute_effects(arm, arm, create_platform(publish_rate=0), designs="switchback", logs="separate")
    control, treatment = instances[2:]
    history = World.synthetic_platform(n_users=30, n_items=60).interactions.toarray() > 0
    np.testing.assert_array_equal(control.likes & treatment.likes, history)
    assert control.likes.sum() > history.sum() < treatment.likes.sum()
    np.testing.assert_array_equal(control.consumed, control.likes | treatment.likes)


@pytest.mark.parametrize("scenario", [create_scenario(), create_platform()])
@pytest.mark.parametrize(("fraction", "group_count"), [(0.5, 2), (0.7, 3)])
def test_catalog_split_shares_no_item_between_groups(scenario, fraction, group_count):
    observed, _ = record_test_episode(scenario, "catalog", treated_fraction=fraction)
    rounds, users, positions = np.nonzero(observed["candidate_mask"])
    graph = np.zeros((users.max() + 1, 60))
    graph[users, observed["candidates"][rounds, users, positions]] = 1
    reachable_users = np.linalg.matrix_power(graph @ graph.T, 32) > 0
    assert len(np.unique(reachable_users[graph.any(axis=1)], axis=0)) == group_count


def test_each_arm_keeps_its_own_ranker():
    def rank_worst_first(scores, state, rules):
        assert not state.preferences.any()
        return top_k(-scores, state, rules)

    scenario = create_scenario(alpha=np.inf, labels_per_user=None, label_noise=0, horizon=2)
    worst = Entry("worst", "centered", env_options={"ranker": rank_worst_first})
    effects = compute_effects("centered", worst, scenario, designs="switchback")
    assert effects["bias"].abs().max() < 1e-5 < effects["launch_effect"].abs().min()

    mmr = Entry("mmr", "true_preferences", env_options={"ranker": "mmr"})
    diversity = compute_effects("true_preferences", mmr, scenario, 30, designs="user").loc[
        "user", "diversity"
    ]
    assert diversity["estimate_low"] > 0
    assert diversity["bias_low"] < 0 < diversity["bias_high"]


def test_saved_policy_is_an_arm_but_a_directory_of_several_is_not(tmp_path):
    for name in "first", "second":
        TrainedPolicy(GraphPolicy(), range(100, 200)).save(tmp_path / f"{name}.safetensors")
    scenario = create_scenario(horizon=2)
    effects = compute_effects(
        "ridge", tmp_path / "first.safetensors", scenario, 2, designs="user", logs="separate"
    )
    assert effects["estimate"].notna().all()
    with pytest.raises(ValueError, match="holds 2 training runs"):
        compute_effects("ridge", tmp_path, scenario)


def test_privileged_factory_reads_the_shared_state_and_an_unprivileged_one_cannot():
    def make_state_reader(env):
        def act(observation):
            state = env.unwrapped.state
            np.testing.assert_allclose(state.features, observation["item_features"], atol=1e-6)
            return state.preferences

        return act

    with pytest.raises(ValueError, match=r"launch of the control .* env\.state is not available"):
        compute_effects(make_state_reader, "popular", create_platform(), designs="user")

    make_state_reader.privileged = True
    scenario = create_scenario(horizon=3)
    from_factory = compute_effects(make_state_reader, "centered", scenario, designs=["user", "catalog"])
    built_in = compute_effects("true_preferences", "centered", scenario, designs=["user", "catalog"])
    np.testing.assert_allclose(from_factory["estimate"], built_in["estimate"], atol=1e-5)


def test_policy_may_return_nan_for_users_that_it_does_not_observe():
    def make_label_average(env):
        def act(observation):
            items = torch.tensor(observation["item_features"][observation["candidates"]])
            labels = torch.tensor(observation["labels"])[..., None]
            return (items * labels).sum(1) / labels.sum(1)

        return act

    effects = compute_effects(
        make_label_average, "ridge", create_scenario(horizon=2), designs="user", logs="separate"
    )
    assert effects["estimate"].notna().all()


def test_results_depend_on_neither_the_batch_nor_the_device_option():
    arguments = ("true_preferences", "centered", create_scenario(horizon=2))
    batched = run_experiment(*arguments, seeds=range(2), workers=1)
    unbatched = run_experiment(*arguments, seeds=range(2), workers=1, block=1, device="cpu:0")
    np.testing.assert_allclose(batched["estimate"], unbatched["estimate"], atol=1e-4)


def test_designs_with_too_few_units_have_a_note():
    effects = compute_effects(
        "random", "centered", create_scenario(horizon=4), treated_fraction=0.1, cluster_count=10
    )
    rows = effects.xs("reward", level="metric")
    assert rows["estimate"].notna().tolist() == [True, True, True, False]
    assert rows["coverage"].notna().tolist() == [True, False, True, False]
    assert "one unit" in rows.loc["cluster", "note"]
    assert "Too few periods (4)" in rows.loc["switchback", "note"]
    assert np.isnan(rows.loc["switchback", "wrong_decision_rate"])

    effects = compute_effects("random", "random", create_platform(action="embeddings"), designs="catalog")
    assert "action='slates'" in effects["note"].iloc[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"designs": ["users"]}, "design"),
        ({"designs": []}, "designs is empty"),
        ({"treated_fraction": 1}, "leaves an arm empty"),
        ({"duration": 11}, "exceeds the env's horizon=10"),
        ({"logs": "none"}, "logs"),
        ({"period": 2, "washout": 2}, "leaves no round"),
        ({"designs": "user", "period": 2}, "switchback design only"),
        ({"metric": "coverage"}, "metric"),
        ({"treatment": Entry("cheap", "ridge", env_options={"alpha": 0})}, "only ranker may differ"),
        ({"treatment": Entry("many", "strategic", batched={"diversity_weight": [0, 1]})}, "can't be swept"),
        ({"treatment": "ease"}, "treatment on small"),
        ({"treatment": PopularRecommender()}, "can't be a PopularRecommender"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_file_is_written(options, message, tmp_path):
    arguments = {"control": "centered", "treatment": "ridge", "scenario": create_scenario()} | options
    with pytest.raises(ValueError, match=message):
        run_experiment(**arguments, out=tmp_path / "out", workers=1)
    assert not (tmp_path / "out").exists()


def test_real_recommenders_on_movielens(real_data):
    world = World.from_movielens(real_data / "ml-100k", full_catalog=True, print_notes=False)
    scenario = Scenario("ml-100k", "perfrec/Platform-v0", {"world": world, "alpha": np.inf, "horizon": 3})
    clicks = compute_effects("popular", "item_knn", scenario, 2, designs="user").loc["user", "clicks"]
    assert clicks["units"] == world.n_users
    assert clicks["launch_effect"] > 0
    assert abs(clicks["bias"]) < clicks["interval_width"] / 2
