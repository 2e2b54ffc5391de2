"""The files of a report: the page, the tables and the figures."""

import re
import shutil
import warnings
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from perfrec_bench import (
    Entry,
    Plan,
    Scenario,
    animate,
    load_results,
    plot_impact,
    plot_performance_profiles,
    plot_rounds,
    plot_trade_off,
    run,
    save_figure,
    write_report,
)
from perfrec_bench.report.figures import FigureExporter
from perfrec_bench.report.round_plots import plot_overview
from perfrec_bench.report.summary import load_summary
from perfrec_env import World

FORMULA = "=SUM(A1)|*b*"
MARKUP = r"<script>x</script> $\bad{ & 5%_[/red]"
TINY = "perfrec/Tiny-v0"


class Page(HTMLParser):
    """The tags, links and text of a run's report.html."""

    def __init__(self, directory):
        super().__init__()
        self.tags = set()
        self.links = []
        self.text = ""
        self.feed(Path(directory, "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def get_lines_by_label(figure):
    return {line.get_label(): line for line in figure.axes[0].lines}


@pytest.fixture(scope="module")
def stored_run(tmp_path_factory):
    """A run of two scenarios in which the names need escaping, without its report."""
    directory = tmp_path_factory.mktemp("run")
    # Both users are shown item 0, and one each is shown items 1 and 2.
    world = World.from_arrays(np.eye(5), [[0, 1], [0, 2]], np.ones((2, 5)))
    scenarios = [Scenario(MARKUP, TINY), Scenario("fixed", options={"world": world, "horizon": 1})]
    entries = [Entry(FORMULA, "random"), Entry(MARKUP, "true_preferences")]
    run(Plan(scenarios, entries, range(3), title=MARKUP), directory, workers=1)
    return directory


@pytest.fixture
def run_directory(stored_run, tmp_path):
    return shutil.copytree(stored_run, tmp_path / "run")


def test_page_is_complete_and_self_contained(run_directory, no_figure_files):
    summary = write_report(run_directory)
    results = load_results(run_directory)
    page = Page(run_directory)
    assert not page.tags & {"script", "iframe"}
    mean = results.groupby(["env", "agent"])["reward"].mean()["fixed", FORMULA]
    headings = ["Paired differences", "NDCG against diversity", "Exposure", "Time per agent"]
    for text in (*headings, MARKUP, f"{mean:.3f}", results["world"].iloc[-1], "torch: ", "privileged"):
        assert text in page.text
    assert "Reward = NDCG + 1 × diversity" in page.text
    curve = np.mean(summary.get_impact_values("fixed", FORMULA, "exposure"), axis=0)
    assert curve[::10].tolist() == pytest.approx([0, 0.5, 0.75, 1, 1, 1])


def test_names_are_escaped_in_every_table(run_directory, no_pictures):
    write_report(run_directory)
    for name in "results", "leaderboard", "differences", "headline":
        assert set(pd.read_csv(run_directory / f"{name}.csv")["agent"]) == {f"'{FORMULA}", MARKUP}
    rewards = pd.read_csv(run_directory / "results.csv")["reward"]
    np.testing.assert_allclose(rewards, load_results(run_directory)["reward"], rtol=1e-12)
    assert r"| =SUM(A1)\|\*b\* | " in (run_directory / "leaderboard.md").read_text("utf-8")
    escaped = r"\textgreater{} \$\textbackslash{}bad\{ \& 5\%\_{[}/red{]}"
    assert escaped + r" $\dagger$ & $" in (run_directory / "leaderboard.tex").read_text("ascii")
    assert escaped + r" & fixed \\" in (run_directory / "scenarios.tex").read_text("ascii")


def test_every_metric_has_a_chart_in_the_page_and_as_pdf_and_svg(tmp_path):
    scenario = Scenario("../Shop", TINY, {"feedback": "clicks"})
    run(Plan([scenario], [Entry(MARKUP, "random"), Entry("_b", "centered")], range(3)), tmp_path, workers=1)
    summary = write_report(tmp_path)
    page = Page(tmp_path)
    svg_paths = list(tmp_path.glob("figures/*.svg"))
    assert all(link.startswith("data:") for link in page.links)
    assert sum(link.startswith("data:image/svg") for link in page.links) == len(svg_paths)
    assert {"clicks", "coverage", "exposure_entropy"} <= summary.metric_titles.keys()
    for metric in summary.metric_titles:
        assert tmp_path / f"figures/shop_{metric.replace('_', '-')}-by-round.svg" in svg_paths
    for path in svg_paths:
        assert {MARKUP, "_b"} <= {element.text for element in ElementTree.parse(path).iter()}
        pdf = path.with_suffix(".pdf").read_bytes()
        assert pdf.startswith(b"%PDF")
        assert b"/Type3" not in pdf
    assert Image.open(tmp_path / "rounds.png").width > 1000
    assert "labels_per_user" not in page.text  # It has no effect with click feedback.


def test_command_rebuilds_identical_files(run_directory, perfrec, no_figure_files):
    def read_files():
        return {path.name: path.read_bytes() for path in run_directory.glob("*.*") if path.name != "run.json"}

    write_report(run_directory)
    expected = read_files()
    for name in expected:
        (run_directory / name).unlink()
    finished = perfrec("report", run_directory)
    assert finished.status == 0
    assert f"{MARKUP} †" in finished.out
    assert len(expected) == 9
    assert read_files() == expected


def test_exporter_is_reproducible_and_deletes_only_its_own_stale_files(tmp_path):
    def export_figures(*titles):
        exporter = FigureExporter(tmp_path)
        for title in titles:
            figure = Figure((1, 1))
            figure.text(0, 0, title)
            exporter.export_figure(figure, title)
        exporter.write_index()
        return {path.name: path.read_bytes() for path in tmp_path.glob("figures/*.pdf")}

    first = export_figures("A", "a")
    assert first.keys() == {"a.pdf", "a_2.pdf"}
    (tmp_path / "figures/mine.pdf").write_bytes(b"mine")
    assert export_figures("A") == {"a.pdf": first["a.pdf"], "mine.pdf": b"mine"}


def test_no_character_is_rendered_as_a_missing_glyph(tmp_path):
    def render_title(name):
        animate(Scenario("tiny", TINY), [Entry(name, "random")], tmp_path / "a.gif")
        with Image.open(tmp_path / "a.gif") as gif:
            return gif.convert("L").crop((0, 0, gif.width, 36)).tobytes()

    # Missing glyphs look alike, and Matplotlib warns of each.
    with warnings.catch_warnings(action="error"):
        assert len({render_title(name) for name in ("é", "ü", "推薦", "多様")}) == 4
        run(
            Plan([Scenario("書店", TINY)], [Entry("추천 🎉", "random")], range(1)),
            tmp_path / "run",
            workers=1,
        )
        summary = load_summary(tmp_path / "run")
        save_figure(plot_overview(summary), tmp_path / "rounds.png")
        FigureExporter(tmp_path).export_figure(plot_rounds(summary), "Reward", "書店")


def test_no_interval_is_shown_where_seeds_agree(tmp_path, no_figure_files):
    run(Plan([Scenario("書店", TINY)], [Entry("a", "centered")], range(3)), tmp_path, workers=1)
    write_report(tmp_path)
    assert pd.read_csv(tmp_path / "leaderboard.csv").filter(regex="_(low|high)$").isna().all(axis=None)
    for name in "leaderboard.md", "leaderboard.tex", "scenarios.tex", "report.html":
        text = (tmp_path / name).read_text("utf-8")
        assert "書店" in text
        assert not re.search(r"\[-?\d\.\d{3}, |\bnan\b", text)


def test_custom_metric_is_reported_beside_a_scenario_without_it(tmp_path, own_policies, no_figure_files):
    scenarios = [Scenario("plain", TINY), Scenario("custom", TINY, {"behaviours": ["own_policies:Census"]})]
    run(Plan(scenarios, [Entry("a", "random")], range(4)), tmp_path, workers=1)
    write_report(tmp_path, metric="lucky")
    results = pd.read_csv(tmp_path / "results.csv").set_index("env")
    assert results.loc["custom", "metric_run"].tolist() == [1, 2] * 4
    assert results.loc["plain", ["lucky", "metric_run"]].isna().all(axis=None)
    row = pd.read_csv(tmp_path / "leaderboard.csv").set_index("env").loc["custom"]
    assert 0 <= row["lucky_low"] < row["lucky"] < row["lucky_high"] == 1
    text = Page(tmp_path).text
    assert "Lucky <share> by round" in text
    assert "plain lacks it, and is ranked by reward" in text
    assert "nan" not in text.split()


def test_page_leads_with_the_best_unprivileged_agent(tmp_path, no_figure_files):
    options = {"n_users": 9, "k": 3, "diversity_weight": 0, "horizon": 2}
    entries = [Entry(name, name) for name in ("true_preferences", "random", "accuracy")]
    plan = Plan([Scenario("small", "perfrec/Synthetic-v0", options)], entries, range(3))
    means = run(plan, tmp_path, workers=1).groupby("agent")["reward"].mean()
    write_report(tmp_path)
    opening = Page(tmp_path).text.partition("Leaderboard")[0]
    headline = "accuracy has the highest reward among the agents that read no hidden state"
    assert f"{headline}: {means['accuracy']:.3f}" in opening
    assert f"ahead of random by {means['accuracy'] - means['random']:.3f}" in opening
    assert "Reward = NDCG, averaged" in opening
    assert "With frozen creators" in opening


def test_plot_functions_accept_a_directory_or_a_table(stored_run):
    results = load_results(stored_run)
    means = (
        results[(results["env"] == MARKUP) & (results["agent"] == FORMULA)]
        .groupby("round")["coverage"]
        .mean()
    )
    for source in stored_run, results, pd.DataFrame(results):
        lines = get_lines_by_label(plot_rounds(source, "coverage", MARKUP, highlight=MARKUP))
        np.testing.assert_allclose(lines[FORMULA].get_xydata(), means.reset_index())
        assert lines[f"{MARKUP} †"].get_linewidth() > lines[FORMULA].get_linewidth()
    point = get_lines_by_label(plot_trade_off(results, "coverage", "ndcg", MARKUP))[FORMULA]
    assert point.get_xdata() == pytest.approx([means.mean()])
    profile = get_lines_by_label(plot_performance_profiles(results, "ndcg"))[FORMULA].get_ydata()
    assert profile[[0, -1]].tolist() == [1, 0]
    with pytest.raises(ValueError, match="several scenarios"):
        plot_rounds(results)
    with pytest.raises(ValueError, match="Did you mean 'coverage'"):
        plot_rounds(results, "coverag", "fixed")
    with pytest.raises(ValueError, match="no statistics for chart='users'"):
        plot_impact(results, "users", "fixed")


@pytest.mark.parametrize(
    ("options", "expected", "unexpected"),
    [
        ({}, "feedback=sample", "creator_signal"),
        ({"action": "scores"}, 'assumes creator_signal="preferences"', "position_bias"),
        ({"action": "scores", "creator_signal": "slate"}, 'assumes creator_signal="slate"', '"preferences"'),
        ({"reward": "polarization", "feedback": "clicks"}, "Reward = minus polarization", "diversity_weight"),
    ],
)
def test_page_lists_the_options_in_effect(tmp_path, no_figure_files, options, expected, unexpected):
    run(Plan([Scenario("tiny", TINY, options)], [Entry("a", "random")], [0]), tmp_path, workers=1)
    write_report(tmp_path)
    assert expected in Page(tmp_path).text
    assert unexpected not in Page(tmp_path).text


def test_full_catalog_scenario_is_reported(tmp_path, no_figure_files):
    scenario = Scenario("platform", "perfrec/Platform-v0", {"n_users": 20, "n_items": 60, "horizon": 2})
    run(
        Plan([scenario], [Entry(name, name) for name in ("random", "popular")], range(2)), tmp_path, workers=1
    )
    summary = write_report(tmp_path, metric="exposure_gini")
    assert summary.leaderboard["agent"].tolist() == ["random", "popular"]
    assert "random has the lowest Gini of exposure" in Page(tmp_path).text
    assert 'assumes creator_signal="preferences"' in Page(tmp_path).text
