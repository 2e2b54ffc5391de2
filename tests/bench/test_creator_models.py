import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from PIL import Image

from perfrec_bench.paper.creators.comparison import CREATOR_MODELS


def test_quick_checks_of_every_paper_pass(perfrec):
    result = perfrec("paper", "creators", "--quick", "--workers=1", "--out=out")
    checks = pd.read_csv("out/creator-checks-quick.csv").dropna(subset="check")
    assert " ".join(sorted(set(checks["check"]))) == "A1 A2 A3 B1 B2 B3 H1 H2 H3 L1 L2 M1 S1 S2 T1 T3 T4"
    assert checks[~((checks["value"] - checks["expected"]).abs() <= checks["tolerance"])].empty
    assert "Nash gap of [1, 1, 3, 0, 5]" in result.out
    assert set(pd.read_csv("out/creator-agents-quick.csv")["model"]) == set(CREATOR_MODELS)
    assert all(np.asarray(Image.open(path)).std() > 0 for path in Path("out").glob("*.png"))


def test_docs_list_options_of_each_model():
    page = (Path(__file__).parents[2] / "docs" / "creators.md").read_text("utf-8")
    calls = re.findall(r"`(gym\.make\(ID.*?\))`", page)
    documented_options = [
        eval(call, {"gym": gym, "ID": "perfrec/SyntheticTopK-v0"}).spec.kwargs for call in calls
    ]
    assert documented_options == [
        {"preset": "SyntheticTopK", **options} for options in CREATOR_MODELS.values()
    ]
