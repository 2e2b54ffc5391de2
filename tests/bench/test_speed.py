from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from perfrec_bench.cli import app
from perfrec_bench.speed import SpeedSettings, get_measurements, timing
from perfrec_env import PerformativeRecEnv
from perfrec_env.checks import InsufficientResourcesError
from perfrec_env.envs import engine


@pytest.fixture
def run_speed(tmp_path):
    def run_group(group, *options):
        arguments = ["speed", group, "--seconds", "0", "--out", str(tmp_path), *options]
        assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
        return pd.read_csv(tmp_path / f"speed-{group}.csv")

    return run_group


def test_quick_interfaces_group_reports_every_small_case(run_speed):
    table = run_speed("interfaces", "--quick")
    assert (table["rate"] > 0).all()
    assert not table["case"].str.contains("large").any()
    assert set(table["case"]) >= {
        "single env, small",
        "SB3 adapter, 8 envs, small",
        "ranker max_flow, small",
        "render, small",
        "creators menu, small",
    }


def test_only_selects_cases_by_name(run_speed):
    assert run_speed("agents", "--quick", "--only", "centered")["case"].tolist() == ["centered, small"]


@pytest.mark.parametrize(
    ("group", "case_name", "peer_options", "expected_peer_rate"),
    [
        ("headline", "236 users, eager", ["--authors-ms", "100", "2000"], 0.5),
        ("skills", "SlowCreators, single env, eager", ["--c-loop-us", "25"], 40_000),
    ],
)
def test_peer_time_from_the_command_line_becomes_a_rate(
    run_speed, group, case_name, peer_options, expected_peer_rate
):
    row = run_speed(group, "--only", case_name, *peer_options).iloc[0]
    assert row["peer rate"] == expected_peer_rate
    assert row["ratio"] == pytest.approx(row["rate"] / expected_peer_rate)


def test_invalid_case_raises():
    with pytest.raises(ValueError, match="alpha=-1"):
        timing.measure_case(timing.Case("invalid", "steps", lambda: PerformativeRecEnv(alpha=-1)), 0)


def test_case_that_exceeds_memory_reports_the_reason(monkeypatch):
    def reject_size(*arguments):
        raise InsufficientResourcesError("This needs 99 GB of memory. Lower n_users.")

    monkeypatch.setattr(engine, "validate_memory", reject_size)
    [measure] = get_measurements("agents", SpeedSettings(name_filter="centered, large")).values()
    assert measure() == {"case": "centered, large", "not timed": "This needs 99 GB of memory"}


def test_release_checkout_is_timed_as_a_peer(run_speed):
    checkout = Path(__file__).parents[2]
    row = run_speed("headline", "--only", "64 envs, eager", "--release", str(checkout)).iloc[0]
    assert row["peer"] == "0.1.0's batch"
    assert row["target"] == 3
    assert row["peer rate"] > 0


def test_release_must_be_a_checkout(tmp_path):
    result = CliRunner().invoke(app, ["speed", "--release", str(tmp_path)])
    assert "Pass the root of a checkout" in result.output + str(result.exception)


def test_growth_group_times_both_sizes(run_speed):
    row = run_speed("growth", "--only", "centered").iloc[0]
    assert min(row["s"], row["at ten times, s"], row["times as long"]) > 0
