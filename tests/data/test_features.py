import re

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def encode_columns(build):
    """Return each feature's values for four items. An extra flag recovers the scale before normalization."""

    def encode_columns(columns, ids=(1, 2, 3, 4), **options):
        ratings = pd.DataFrame({"user": np.repeat(range(8), 2), "item": [1, 2, 3, 4] * 4})
        table = pd.DataFrame({"id": ids, "scale": [id_ == 1 for id_ in ids], **columns})
        world = build(ratings, table, **options)
        values = dict(
            zip(world.provenance["feature_names"], world.item_features.T.astype(float), strict=True)
        )
        scale = np.abs(values.pop("scale"))
        return {name: (column / scale).round(4).tolist() for name, column in values.items()}

    return encode_columns


@pytest.mark.parametrize(
    "cells",
    [
        [10, 20, 50, None],
        ["1e1", "20.0", " 50 ", "n/a"],
        ["-0,1", "0", "0,3", ""],
        ["−1", "０", "3", None],
        ["$10", "$20.00", "$50", "Unknown"],
        ["10 min", "20 min", "50 min", "?"],
    ],
)
def test_numbers_span_minus_one_to_one_and_a_gap_takes_the_mean(cells, encode_columns):
    assert encode_columns({"size": cells}) == {"size": [-1, -0.5, 1, round(-0.5 / 3, 4)]}


@pytest.mark.parametrize(
    "cells", [[1, 0, 1, None], [True, False, True, False], ["Yes", "no", "TRUE", ""], [1, -1, 1, -1]]
)
def test_flags_become_plus_and_minus_one(cells, encode_columns):
    assert encode_columns({"new": cells}) == {"new": [1, -1, 1, -1]}


def test_categories_ignore_letter_case_and_ordered_ones_are_numbers(encode_columns):
    size = pd.Categorical(["S", "L", "M", "S"], ["S", "M", "L"], ordered=True)
    assert encode_columns(
        {"colour": ["Red", "red ", "blue", None], "size": size, "brand_id": [5, 9, 9, 5]}
    ) == {
        "size": [-1, 1, 0, -1],
        "colour=red": [1, 1, -1, -1],
        "colour=blue": [-1, -1, 1, -1],
        "brand_id=5": [1, -1, -1, 1],
        "brand_id=9": [-1, 1, 1, -1],
    }


TAGS = {"tags=a b": [1, 1, -1, -1], "tags=c": [1, -1, 1, -1]}


@pytest.mark.parametrize(
    "cells",
    [
        ["a b|c", "A B", "c.", ""],
        ["a b, c", "a b", "c", None],
        ["a b;c;c", "a b", "c", "N/A"],
        ["['a b', 'c']", '["a b"]', "['c']", "[]"],
        [["a b", "c"], ("a b",), np.array(["c"]), None],
        [[["a b"], ["c"]], [["a b"]], [["c", "c"]], []],
        [{"a b": 3, "c": 1}, {"a b": 1, "c": 0}, [{"id": 5, "name": "c"}], None],
    ],
)
def test_tag_lists(cells, encode_columns):
    assert encode_columns({"tags": cells}) == TAGS


def test_lists_of_whole_numbers_are_tags_unless_they_repeat(encode_columns):
    assert set(encode_columns({"x": [[7, 8], [7, 9], [8, 9], [8, 7]]})) == {"x=7", "x=8", "x=9"}
    assert set(encode_columns({"x": [[0, 1, 1], [1, 0, 0], [1, 1, 0], [0, 0, 1]]})) == {
        "x[0]",
        "x[1]",
        "x[2]",
    }


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["EU", "NA", "NA", "AS"], {"eu", "na", "as"}),
        (["0 - 20,000", "20,000 - 50,000", "0 - 20,000", "0 - 20,000"], {"0 - 20,000", "20,000 - 50,000"}),
        (["2,000 - 8,000", "7,000,000+", "7,000,000+", "2,000 - 8,000"], {"2,000 - 8,000", "7,000,000+"}),
        (["11,12", "12,13", "13,11", "11"], {"11", "12", "13"}),
    ],
)
def test_text_resembling_missing_values_lists_or_decimals(cells, names, encode_columns):
    assert set(encode_columns({"x": cells})) == {f"x={name}" for name in names}


@pytest.mark.parametrize("mark", " /")
def test_space_or_slash_separates_words_that_also_occur_alone(mark, encode_columns):
    assert set(encode_columns({"tags": ["a", "b", "c", mark.join("abc")]})) == {"tags=a", "tags=b", "tags=c"}


def test_outliers_are_clipped(ratings, items, build, notes):
    top = items.price.idxmax()
    world = build(ratings, items.assign(price=items.price.where(items.index != top, 999_999)))
    items.loc[top, "price"] = items.price.drop(top).max()
    assert world.fingerprint == build(ratings, items).fingerprint
    assert "999999" in notes(world)


@pytest.mark.parametrize("names", [("property", "value"), ("relation", "tail")])
def test_rows_of_property_and_value(names, ratings, items, build):
    long_table = items.melt("item_id", var_name=names[0], value_name=names[1])
    assert build(ratings, long_table).fingerprint == build(ratings, items).fingerprint


@pytest.fixture
def large_ratings():
    """Ratings of 200 items."""
    return pd.DataFrame({"user": np.arange(600) // 20, "item": np.arange(600) % 200})


def test_identifiers_are_not_features(large_ratings, build):
    ids = np.random.default_rng(0).permutation(200)
    columns = {
        "ean": 9_780_000_000_000 + 7919 * ids,
        "appid": 3 * ids,
        "link": [f"https://shop.example/p;ref=list;page={id_}" for id_ in ids],
        "work": [f"Work{id_}, The, Part {id_ % 3}" for id_ in ids],
    }
    world = build(
        large_ratings, pd.DataFrame({"item": range(200), "votes": ids**2, "new": ids % 2, **columns})
    )
    assert world.provenance["feature_names"] == ["votes", "new"]


def test_prices_in_several_currencies_are_not_split_into_tags(large_ratings, build):
    prices = ["Free"] * 160 + [f"${index}.99" for index in range(19)] * 2 + ["€ 3,59"] * 2
    items = pd.DataFrame({"item": range(200), "price": prices})
    assert "price=€ 3,59" in build(large_ratings, items).provenance["feature_names"]


def test_many_rare_tags_become_topics(large_ratings, build):
    rng = np.random.default_rng(0)
    authors = [(1000 * (item % 2) + rng.choice(200, 8, replace=False)).tolist() for item in range(200)]
    world = build(large_ratings, pd.DataFrame({"item": range(200), "authors": authors}))
    same = np.equal.outer(*[np.array(world.item_ids) % 2] * 2)
    cosines = world.item_features @ world.item_features.T
    assert cosines[same].mean() > 0.2
    np.testing.assert_allclose(cosines[~same], 0, atol=1e-4)


def test_low_feature_coverage_raises(large_ratings, build):
    items = pd.DataFrame({"item": range(200), "brand_id": np.arange(200) // 2})
    with pytest.raises(ValueError, match=r"cover few items \(43%\).*--max-features.*--space learned"):
        build(large_ratings, items)
    assert build(large_ratings, items, max_features=100).n_features == 100


def test_one_row_per_tag(encode_columns):
    assert encode_columns({"tags": ["c", "a b", "a b", "c", None]}, ids=(1, 1, 2, 3, 4)) == TAGS


def test_one_row_per_tag_may_repeat_the_other_columns(ratings, items, build):
    items["slug"] = [f"film-{number}" for number in range(20)]
    long_table = items.assign(genres=items.genres.str.split("|")).explode("genres")
    assert build(ratings, long_table).fingerprint == build(ratings, items).fingerprint


def test_headerless_rows_of_item_code_and_one_are_tags(ratings, items, build, write):
    long_table = items.assign(genres=items.genres.str.split("|")).explode("genres")
    lines = [
        f"{item}\t{code + 5}\t1\n"
        for item, code in zip(long_table.item_id, long_table.genres.factorize()[0], strict=True)
    ]
    expected = build(ratings, items, features="genres").fingerprint
    assert build(ratings, write("tags.dat", "".join(lines))).fingerprint == expected


def test_max_features_keeps_the_commonest(encode_columns):
    columns = {"tags": ["a|b|c", "a|b", "a|d", "e"]}
    assert list(encode_columns(columns, max_features=4)) == ["tags=a", "tags=b", "tags=c"]


def test_options_choose_columns_and_kinds(encode_columns):
    columns = {"year": [1990, 2000, 1990, 2000], "size": [1, 2, 3, 5]}
    assert list(encode_columns(columns, ignore="year")) == ["size"]
    assert list(encode_columns(columns, features=["scale", "Y*"])) == ["year"]
    assert list(encode_columns(columns, kinds={"year": "category"})) == ["size", "year=1990", "year=2000"]


def test_columns_that_describe_nothing_are_left_out(ratings, items, build, notes):
    unusable_columns = {
        "slug": [f"film-{number}" for number in range(20)],
        "seen": pd.date_range("2020-01-01", periods=20),
        "Unnamed: 0": range(20),
        "version": 3,
        "nothing": None,
        "extra": [{"a": 1}] * 20,
        "picture": [bytearray(b"a")] * 20,
    }
    world = build(ratings, items.assign(**unusable_columns))
    assert world.fingerprint == build(ratings, items).fingerprint
    assert all(repr(name) in notes(world) for name in unusable_columns)


EMBEDDING_FORMATS = {
    "columns": lambda vectors: pd.DataFrame(vectors).add_prefix("title_emb_").iloc[:, ::-1],
    "arrays": lambda vectors: pd.DataFrame({"vector": list(vectors)}),
    "json": lambda vectors: pd.DataFrame({"vector": [str(row.tolist()) for row in vectors]}),
    "spaces": lambda vectors: pd.DataFrame({"v:float_seq": [" ".join(map(str, row)) for row in vectors]}),
    "printed": lambda vectors: pd.DataFrame({"vector": [np.array2string(row) for row in vectors]}),
}


@pytest.mark.parametrize("format_embeddings", EMBEDDING_FORMATS.values(), ids=EMBEDDING_FORMATS)
def test_embeddings_keep_their_directions_and_all_their_dimensions(format_embeddings, ratings, build):
    vectors = np.random.default_rng(0).normal(1, 2, (20, 12)).round(4)
    vectors[:, 3] = 0
    world = build(ratings, format_embeddings(vectors).assign(item_id=range(1, 21)), max_features=4)
    np.testing.assert_allclose(
        world.item_features, vectors / np.linalg.norm(vectors, axis=1)[:, None], atol=1e-6
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"size": [1, 2, "about 3", 4]}, {}, "row 3, column 'size': 'about 3' is not a finite number"),
        ({"size": [1, 2, np.inf, 4]}, {}, "row 3, column 'size': 'inf' is not a finite number"),
        ({"size": ["1", "2", "2 kg", "4"]}, {}, "row 3, column 'size': '2 kg' is not a finite number"),
        ({"size": ["1", "(2)", "(2)", "4"]}, {}, "row 2, column 'size': '(2)' is not a finite number"),
        ({"size": [1, 2, 3, 4, 5]}, {"ids": (1, 2, 3, 4, 4)}, "disagrees with another row for item '4'"),
        ({"size": [1, 2, 3, 4]}, {"kinds": {"size": "flag"}}, "'2' is not a flag"),
        ({"size": [1, 2, 3, 4]}, {"kinds": {"size": "big"}}, "Unknown feature kind 'big'"),
        ({"size": [1, 2, 3, 4]}, {"ignore": ["sise"]}, "found no column 'sise'"),
        (
            {"v": [[0.5, 1.5], [0.5, 2.5], [0.5], [1.5, 1.5]]},
            {},
            "row 3, column 'v': '[0.5]' does not have 2",
        ),
        ({"v": [[0.5, 1.5], [0.5, np.nan], None, [1.5, 1.5]]}, {}, "row 2, column 'v'"),
        ({"e0": [0.5, 0.1, 0.2, 0.3], "e1": [0.5, None, 0.2, 0.3]}, {}, "item '2' lacks 'e1'"),
        (
            {"lat": [1, 2, 3, 400], "lon": [1, 2, 3, 4], "x": [0, 1, 1, 0]},
            {"ground_truth": "paper"},
            "'400' is not within ±90",
        ),
        ({}, {}, "gives 1 feature, and a world needs two"),
    ],
)
def test_invalid_feature_error_names_the_cause(columns, options, message, encode_columns):
    with pytest.raises(ValueError, match=re.escape(message)):
        encode_columns(columns, **options)


@pytest.mark.parametrize("extra_column", ["user_id", "count"])
def test_tag_codes_are_features_beside_a_column_that_varies_by_row(extra_column, encode_columns):
    columns = {"tagID": [7, 8, 7, 8, 9], extra_column: [31, 45, 12, 31, 12]}
    assert encode_columns(columns, ids=(1, 1, 2, 3, 4)) == {
        "tagID=7": [1, 1, -1, -1],
        "tagID=8": [1, -1, 1, -1],
        "tagID=9": [-1, -1, -1, 1],
    }


def test_invalid_coordinates_matter_only_to_the_paper_ground_truth(encode_columns):
    assert list(encode_columns({"lat": ["1.2.3"] * 4, "long": ["4.5.6"] * 4, "new": [0, 1, 1, 0]})) == ["new"]
