"""MovieLens (Harper & Konstan 2015, doi:10.1145/2827872), with genres as the features."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import pooch

from perfrec_env import checks
from perfrec_env.data.cache import get_cache_directory, identify_file
from perfrec_env.data.dataset import Dataset, DatasetSpec
from perfrec_env.data.ratings import read_ratings
from perfrec_env.data.settings import BuildSettings
from perfrec_env.data.tables import ReadOptions
from perfrec_env.data.tables.sources import find_files

BASE_URL = "https://files.grouplens.org/datasets/movielens"
RELEASES = {
    "ml-100k": "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
    "ml-1m": "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
    "ml-25m": "8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa",
    "ml-32m": "e4a68655d7386b8f95f2f2424b2ff975dfdd15ffd59e0d864a14dca43e99d6ee",
}
_LAYOUTS = [("u.data", "u.item"), ("ratings.dat", "movies.dat"), ("ratings.csv", "movies.csv")]
_GENRES_100K = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir Horror "
    "Musical Mystery Romance Sci-Fi Thriller War Western"
)


def create_movielens_spec(
    data_path: str | os.PathLike[str] | None = None, *, release: str = "ml-100k", **settings: Any
) -> DatasetSpec:
    """Prepare to read MovieLens.

    Args:
        data_path: A directory or zip archive in the 100k, 1m or CSV layout. With `None`, `release` is
            downloaded.
        release: A key of `RELEASES`.
        **settings: Fields of `BuildSettings`.

    Returns:
        The specification of the data set.

    Raises:
        FileNotFoundError: If the files are absent or the download fails.
    """
    build_settings = BuildSettings.from_options(settings).with_paper_threshold()
    ratings_file, movies_file = find_files(data_path or _download_release(release), "MovieLens", _LAYOUTS)
    options = ReadOptions(features=["genres"], kinds={"genres": "tags"})
    header = ["movieId", "title", "genres"]
    if movies_file.name.lower() == "u.item":
        genres = _GENRES_100K.split()
        options = ReadOptions(features=genres, kinds=dict.fromkeys(genres, "flag"))
        header = ["movieId", "title", "release date", "video release date", "url", *genres]
    if not movies_file.name.lower().endswith(".csv"):
        options = replace(options, user_column=1, item_column=2, rating_column=3, encoding="latin-1")

    def read_dataset() -> Dataset:
        sources = {"ratings": [ratings_file], "items": [movies_file]}
        return replace(read_ratings(sources, options, build_settings, header), source="MovieLens")

    content = ["movielens", identify_file(ratings_file), identify_file(movies_file)]
    return DatasetSpec(content, read_dataset, build_settings)


def _download_release(release: str) -> Path:
    checks.validate_choice("release", release, RELEASES)
    url = f"{BASE_URL}/{release}.zip"
    try:
        return Path(
            pooch.retrieve(url, RELEASES[release], f"{release}.zip", get_cache_directory() / "downloads")
        )
    except (OSError, ValueError) as error:  # pooch raises ValueError for a wrong checksum.
        raise FileNotFoundError(
            f"Could not download {url}. Get it another way, and pass the zip or its directory as data_path "
            f"(on the command line: --set data_path=PATH, or --movielens PATH).\nCause: {error}"
        ) from error
