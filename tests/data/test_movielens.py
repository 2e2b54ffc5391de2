import hashlib
import shutil
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import gymnasium as gym
import pytest

from perfrec_env import World
from perfrec_env.data import movielens

GENRE_INDICES = {"Action": 1, "Comedy": 5, "Drama": 8, "Horror": 11, "Sci Fi": 15}


@pytest.fixture
def directories(ratings, items, write, tmp_path):
    """The same synthetic films in each layout."""
    rows = list(ratings.itertuples(index=False))
    write("100k/u.data", "".join(f"{user}\t{item}\t{stars}\t881250949\n" for user, item, stars in rows))
    write("1m/ratings.dat", "".join(f"{user}::{item}::{stars}::978300760\n" for user, item, stars in rows))
    write("csv/ratings.csv", ratings.set_axis(["userId", "movieId", "rating"], axis=1))
    write("csv/movies.csv", items[["item_id", "title", "genres"]].rename(columns={"item_id": "movieId"}))
    lines_100k, lines_1m = [], []
    for movie in items.itertuples():
        genre_indices = {GENRE_INDICES[genre] for genre in movie.genres.split("|")}
        flags = "|".join(str(int(index in genre_indices)) for index in range(19))
        lines_100k.append(
            f"{movie.item_id}|Café, The: Part {movie.item_id}|01-Jan-1995||http://films.test/?a|{flags}\n"
        )
        lines_1m.append(f'{movie.item_id}::"Café": Part {movie.item_id}::{movie.genres}\n')
    write("100k/u.item", "".join(lines_100k), "latin-1")
    write("1m/movies.dat", "".join(lines_1m), "latin-1")
    return {name: tmp_path / name for name in ("100k", "1m", "csv")}


def create_zip(directory):
    return Path(shutil.make_archive(directory, "zip", directory.parent, directory.name))


@pytest.mark.parametrize("layout", ["100k", "1m", "csv"])
@pytest.mark.parametrize("package", [Path, create_zip])
def test_every_layout_gives_the_world_of_the_general_reader(
    layout, package, directories, ratings, items, build
):
    world = World.from_movielens(package(directories[layout]), min_interactions=1)
    assert world.fingerprint == build(ratings, items, features="genres").fingerprint


def test_the_id_takes_build_settings(directories):
    env = gym.make("perfrec/MovieLens-v0", data_path=directories["csv"], min_interactions=5, n_candidates=4)
    assert env.reset(seed=0)[0]["candidates"].shape == (12, 4)


def test_a_wrong_path_says_what_is_expected(directories, write, tmp_path):
    with pytest.raises(ValueError, match="several MovieLens directories: '100k', '1m', 'csv'"):
        World.from_movielens(tmp_path)
    (directories["100k"] / "u.item").unlink()
    with pytest.raises(FileNotFoundError, match=r"u\.data and u\.item"):
        World.from_movielens(directories["100k"])
    with pytest.raises(ValueError, match="not a valid zip"):
        World.from_movielens(write("ml.zip", "<html>"))


def test_corrupt_zip_member_is_named(directories):
    archive = create_zip(directories["1m"])
    content = bytearray(archive.read_bytes())
    content[content.index(b"ratings.dat") + 60] ^= 0xFF
    archive.write_bytes(content)
    with pytest.raises(ValueError, match=r"ratings\.dat is corrupt"):
        World.from_movielens(archive)


@pytest.fixture
def served_archive(directories, tmp_path, monkeypatch):
    """ml-100k.zip on a loopback server that replaces GroupLens."""
    archive = create_zip(directories["100k"]).rename(tmp_path / "ml-100k.zip")
    monkeypatch.setitem(movielens.RELEASES, "ml-100k", hashlib.sha256(archive.read_bytes()).hexdigest())
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        monkeypatch.setattr(movielens, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield archive
        server.shutdown()


def test_the_download_happens_once(served_archive):
    assert World.from_movielens(min_interactions=1).n_users == 12
    served_archive.unlink()
    assert World.from_movielens(min_interactions=2).n_users == 12


@pytest.mark.parametrize(
    ("corrupt", "cause"), [(Path.unlink, "404"), (lambda path: path.write_text("x"), "SHA256")]
)
def test_download_error_names_data_path(corrupt, cause, served_archive, tmp_path):
    corrupt(served_archive)
    with pytest.raises(FileNotFoundError, match=f"(?s)data_path=PATH.*{cause}"):
        World.from_movielens()
    assert not list(tmp_path.glob("cache/downloads/*"))


def test_movielens_keeps_the_threshold_of_100(directories):
    with pytest.raises(ValueError, match="at least 100 interactions"):
        World.from_movielens(directories["csv"])
