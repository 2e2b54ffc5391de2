import numpy as np
import pandas as pd
import pytest

from perfrec_env import World
from perfrec_env.relevance.fitting import network

GENRES = ["Action", "Drama", "Sci Fi", "Comedy", "Horror"]


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFREC_CACHE", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def limit_training(request, monkeypatch):
    """Limit training, since the reader tests need a deterministic ground truth but not an accurate one."""
    if "full_training" not in request.fixturenames:
        monkeypatch.setattr(network, "_MAX_CHECKS", 1)


@pytest.fixture
def full_training():
    """Request this fixture to train with the default number of epochs."""


@pytest.fixture
def items():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "item_id": range(1, 21),
            "title": [f"Film {number}, The" for number in range(20)],
            "price": (rng.random(20) * 3000).round(2),
            "in_stock": rng.random(20) < 0.5,
            "colour": rng.choice(["dark red", "green", "café"], 20),
            "genres": ["|".join(rng.choice(GENRES, rng.integers(1, 4), replace=False)) for _ in range(20)],
        }
    )


@pytest.fixture
def ratings():
    """12 users with 10 of the 20 items each, none of them disliked."""
    rng = np.random.default_rng(1)
    rows = [
        (user, item + 1, rng.integers(5, 11) / 2)
        for user in range(1, 13)
        for item in rng.permutation(20)[:10]
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "rating"])


@pytest.fixture
def build():
    """Thresholds low enough, and lists long enough, to keep every user and item of the synthetic data."""

    def build(ratings, items, **options):
        return World.from_ratings(ratings, items, **{"min_interactions": 1, **options})

    return build


@pytest.fixture
def write(tmp_path):
    def write(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = (
            content.to_csv(index=False, lineterminator="\n") if isinstance(content, pd.DataFrame) else content
        )
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.fixture
def lists_of():
    """Return the candidate item ids of each user id."""

    def lists_of(world):
        return {
            user: {world.item_ids[item] for item in items[mask]}
            for user, items, mask in zip(world.user_ids, world.candidates, world.candidate_mask, strict=True)
        }

    return lists_of


@pytest.fixture
def notes():
    return lambda world: "\n".join(world.provenance["chosen"] + world.provenance["dropped"])
