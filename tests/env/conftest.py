import json

import gymnasium as gym
import numpy as np
import pytest

import perfrec_env  # noqa: F401 (registers the ids)

IDS = [
    name
    for name in gym.registry
    if name.startswith("perfrec/") and name not in ("perfrec/World-v0", "perfrec/Knobs-v0")
]


@pytest.fixture(scope="session")
def synthetic_data_directory(tmp_path_factory):
    """Invented files in the MovieLens and Yelp formats: 12 users with 14 of 24 items each."""
    directory = tmp_path_factory.mktemp("data")
    rng = np.random.default_rng(0)
    pairs = [(user, int(item)) for user in range(12) for item in rng.permutation(24)[:14]]
    categories = ["Pizza", "Burgers", "Seafood", "Vegan", "Chinese"]
    item_tags = [rng.choice(categories, 2, replace=False) for _ in range(24)]
    businesses = [
        {
            "business_id": f"b{item}",
            "stars": 1 + item / 6,
            "latitude": 50 + item**2 / 1000,
            "longitude": 8.0,
            "categories": ", ".join(["Restaurants", *tags]),
            "attributes": {"HasTV": str(item % 2 == 0)},
        }
        for item, tags in enumerate(item_tags)
    ]
    reviews = [{"user_id": f"u{user}", "business_id": f"b{item}", "stars": 4} for user, item in pairs]
    movie_lines = [f"{item},Film,{'|'.join(tags)}" for item, tags in enumerate(item_tags)]
    rating_lines = [f"{user},{item},4.0,0" for user, item in pairs]
    files = {
        "movies.csv": ["movieId,title,genres", *movie_lines],
        "ratings.csv": ["userId,movieId,rating,timestamp", *rating_lines],
        "yelp_academic_dataset_business.json": map(json.dumps, businesses),
        "yelp_academic_dataset_review.json": map(json.dumps, reviews),
    }
    for name, lines in files.items():
        (directory / name).write_text("\n".join(lines) + "\n")
    return directory


@pytest.fixture(params=IDS)
def make_any(request, synthetic_data_directory):
    """`gym.make` for each registered id in turn."""
    data_options = {}
    if request.param.startswith(("perfrec/MovieLens", "perfrec/Yelp")):
        data_options = {"data_path": synthetic_data_directory, "min_interactions": 14}
    return lambda **options: gym.make(request.param, **data_options, **options)
