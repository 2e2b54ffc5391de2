import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from perfrec_bench.cli import app
from perfrec_bench.paper import reproduce
from perfrec_bench.paper.reproduce import PAPER_EXPERIMENT_NAMES
from perfrec_env import World


def test_every_experiment_writes_table_and_plot(tmp_path):
    World.synthetic(n_users=12, n_items=20, n_features=3, n_candidates=14).save(tmp_path / "a.world")
    options = ["--quick", "--workers", "1", "--world", str(tmp_path / "a.world"), "--out", str(tmp_path)]
    CliRunner().invoke(app, ["paper", *options], catch_exceptions=False)
    for name in PAPER_EXPERIMENT_NAMES:
        table = pd.read_csv(tmp_path / f"{name}-quick.csv")
        assert np.isfinite(table["x" if name == "dispersal" else "diversity"]).all()
        assert np.asarray(Image.open(tmp_path / f"{name}-quick.png")).std() > 0
    diversity_weights = pd.read_csv(tmp_path / "spread-quick.csv")["diversity_weight"]
    assert sorted(set(diversity_weights)) == [0, 0.025, 0.05, 0.1, 1, 1000]


def test_two_items_with_same_users_converge_at_any_cost(tmp_path):
    table = reproduce("full-overlap", tmp_path, seeds=3, workers=1).pivot(
        index="round", columns="alpha", values="diversity"
    )
    assert table.iloc[0].is_monotonic_increasing
    assert (table.iloc[-1] < 0.01).all()


@pytest.mark.parametrize("name", ["full-overlap", "dispersal"])
def test_experiment_resumes_and_overwrites_no_file(name, tmp_path):
    csv_path = tmp_path / f"{name}-quick.csv"
    plot_path = tmp_path / f"{name}-quick.png"
    for file in csv_path, plot_path:
        file.write_text("user data")
        with pytest.raises(FileExistsError, match="another --out"):
            reproduce(name, tmp_path, quick=True, workers=1)
        assert list(tmp_path.iterdir()) == [file]
        assert file.read_text() == "user data"
        file.unlink()
    table = reproduce(name, tmp_path, quick=True, workers=1)
    plot_path.unlink()
    assert reproduce(name, tmp_path, quick=True, workers=1).equals(table)
    assert plot_path.exists()
    csv_path.write_text("edited")
    with pytest.raises(FileExistsError, match="another --out"):
        reproduce(name, tmp_path, quick=True, workers=1)
    assert csv_path.read_text() == "edited"


def test_experiment_on_data_requires_world(tmp_path):
    with pytest.raises(ValueError, match="Pass a --world"):
        CliRunner().invoke(app, ["paper", "spread", "pareto", "--out", str(tmp_path)], catch_exceptions=False)
    assert not any(tmp_path.iterdir())
