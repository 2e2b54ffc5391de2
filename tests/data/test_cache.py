import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from perfrec_env.data import cache


@pytest.mark.parametrize("as_files", [True, False])
def test_cached_build_prints_nothing(as_files, ratings, items, build, write, capsys):
    sources = (write("r.csv", ratings), write("i.csv", items)) if as_files else (ratings, items)
    first = build(*sources)
    printed = capsys.readouterr()
    assert not printed.out
    assert "Fitting" in printed.err
    assert "Ground-truth accuracy" in printed.err
    second = build(*sources)
    assert capsys.readouterr() == ("", "")
    assert (second.fingerprint, second.provenance) == (first.fingerprint, first.provenance)


@pytest.mark.parametrize("large_file", [0, 10**9])
def test_the_key_is_content_and_settings(large_file, ratings, items, build, write, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_LARGE_FILE_BYTES", large_file)
    files = write("r.csv", ratings), write("i.csv", items)
    worlds = [build(*files), build(*files, n_candidates=3), build(*files, ignore="price")]
    build(write("moved/r.csv", ratings), files[1])
    assert len(list(tmp_path.glob("cache/worlds/*"))) == 3
    worlds += [
        build(write("r.csv", ratings.iloc[1:]), files[1]),
        build(ratings, items.assign(price=range(20))),
    ]
    assert len({world.fingerprint for world in worlds}) == 5
    assert str(tmp_path) not in json.dumps(worlds[0].provenance)


def test_corrupt_entry_is_rebuilt(ratings, items, build, tmp_path):
    expected = build(ratings, items).fingerprint
    (entry,) = tmp_path.glob("cache/worlds/*")
    content = entry.read_bytes()
    entry.write_bytes(content[:100])
    assert build(ratings, items).fingerprint == expected
    assert entry.stat().st_size == len(content)


def test_build_succeeds_with_an_unwritable_cache(ratings, items, build, write, monkeypatch, capsys):
    monkeypatch.setenv("PERFREC_CACHE", str(write("a file", "")))
    assert build(ratings, items).n_users == 12
    assert "Set PERFREC_CACHE" in capsys.readouterr().err


def test_concurrent_builders_agree(ratings, items, build, write, tmp_path):
    files = write("r.csv", ratings), write("i.csv", items)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: build(*files).fingerprint, range(4)))) == 1
    assert len(list(tmp_path.glob("cache/worlds/*"))) == 1
