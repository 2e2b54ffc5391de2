"""Each role comes from an option, a convention or elimination. Otherwise the error proposes an option."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from perfrec_env import World
from perfrec_env.data.ratings import create_ratings_spec
from perfrec_env.data.settings import BuildSettings, resolve_min_interactions


@pytest.fixture
def noncontiguous_tables(ratings, items):
    """The same data with item ids that are no row numbers: 2, 3, 5, 6, 8, ..."""
    return [frame.assign(item_id=frame.item_id + (frame.item_id + 1) // 2) for frame in (ratings, items)]


def drop_header(frame):
    return frame.set_axis(range(frame.shape[1]), axis=1)


TABLE_TRANSFORMS = {
    "other names": lambda ratings, items: (
        ratings.rename(columns={"item_id": "Serial"}),
        items.rename(columns={"item_id": "nr"}),
    ),
    "context named by no convention": lambda ratings, items: (
        ratings.rename(columns={"item_id": "was"}).assign(wo=ratings.user_id % 6 + 50),
        items,
    ),
    "a list of tuples": lambda ratings, items: (list(ratings.itertuples(index=False, name=None)), items),
    "item first, no header": lambda ratings, items: (
        drop_header(ratings[["item_id", "user_id", "rating"]]),
        items,
    ),
    "row number first": lambda ratings, items: (drop_header(ratings.reset_index()), items),
    "rating first": lambda ratings, items: (drop_header(ratings[["rating", "user_id", "item_id"]]), items),
    "a time between": lambda ratings, items: (
        drop_header(ratings.assign(t="2020-01-02T10:00Z")[["user_id", "t", "item_id"]]),
        items,
    ),
    "sessions without users": lambda ratings, items: (
        ratings.assign(session_id=ratings.user_id, user_id=None),
        items,
    ),
    "ids in the index": lambda ratings, items: (ratings, items.set_index("item_id").rename_axis(None)),
    "two item columns": lambda ratings, items: (
        ratings.assign(sku=ratings.item_id, item_id=ratings.item_id + 100),
        items,
    ),
    "one table twice": lambda ratings, items: [ratings.assign(age=ratings.user_id * 3).merge(items)] * 2,
    "a list in a cell": lambda ratings, items: (
        ratings.groupby("user_id").item_id.agg(list).rename("seen").reset_index(),
        items,
    ),
}


@pytest.mark.parametrize("transform", TABLE_TRANSFORMS.values(), ids=TABLE_TRANSFORMS)
def test_the_join_is_found(transform, noncontiguous_tables, build):
    assert build(*transform(*noncontiguous_tables)).fingerprint == build(*noncontiguous_tables).fingerprint


def test_row_numbers_do_not_displace_ids_that_lack_an_item(ratings, items, build, notes):
    items["item_id"] = items.item_id.replace({7: 21})
    assert "id = 'item_id'" in notes(build(ratings, items.assign(row=range(1, 21))))


@pytest.mark.parametrize(
    ("transform", "cause", "option"),
    [
        (
            lambda ratings, items: (ratings, items.head(5)),
            "most ratings would be dropped",
            {"item_id_column": "item_id"},
        ),
        (
            lambda ratings, items: (ratings, items.head(5)),
            "most ratings would be dropped",
            {"space": "learned"},
        ),
        (
            lambda ratings, items: (ratings.assign(item_id=ratings.item_id - 1), items),
            "off by one",
            {"item_id_column": "item_id"},
        ),
        (
            lambda ratings, items: (
                ratings,
                items.rename(columns={"item_id": "id"}).assign(code=range(20, 0, -1)),
            ),
            "are in 'id', but 100% .* are in 'code'",
            {"item_id_column": "code"},
        ),
        (
            lambda ratings, items: (ratings, items.assign(code=items.item_id, item_id=items.item_id + 500)),
            "0% .* are in 'item_id'.*100% .* are in 'code'",
            {"item_id_column": "code"},
        ),
        (
            lambda ratings, items: (
                ratings.rename(columns={"item_id": "track"}).assign(artist_id=ratings.item_id // 2),
                None,
            ),
            "cannot determine the item column",
            {"item_column": "track"},
        ),
        (
            lambda ratings, items: (
                ratings.rename(columns={"user_id": "wer"}).assign(wo=ratings.user_id % 6 + 50),
                items,
            ),
            "cannot determine the user column",
            {"user_column": "wer"},
        ),
        (
            lambda ratings, items: (
                ratings.rename(columns={"item_id": "was"}).assign(wo=ratings.index % 7 + 50),
                None,
            ),
            "cannot determine the item column",
            {"item_column": "was"},
        ),
    ],
)
def test_ambiguous_role_error_names_the_option(transform, cause, option, ratings, items, build):
    tables = transform(ratings, items)
    with pytest.raises(ValueError, match=f"{cause}.*--{next(iter(option)).replace('_', '-')}"):
        build(*tables)
    assert build(*tables, **option).n_users > 2


def test_join_on_a_minority_of_ids_is_not_proposed(ratings, items, build):
    with pytest.raises(ValueError, match="most ratings would be dropped") as raised:
        build(ratings, items.head(2))
    assert raised.value.proposed_options == {"space": "learned"}


def test_user_table_as_item_table_raises(ratings, build, write):
    users = pd.DataFrame({"user_id": range(1, 13), "age": range(40, 52), "sex": ["m", "f"] * 6})
    with pytest.raises(ValueError, match="no column holds the ids"):
        build(ratings, write("users.csv", users))


@pytest.mark.parametrize("header", [True, False])
def test_a_matrix_of_scores_is_not_read_as_ids(header, items, build, write):
    scores = pd.DataFrame(np.random.default_rng(0).integers(1, 11, (30, 20))).rename_axis("user")
    with pytest.raises(ValueError, match="A matrix of users by items"):
        build(write("r.csv", scores.to_csv(header=header, index=header)), items)


def test_a_sparse_matrix_holds_users_by_items(ratings, items, build):
    matrix = sparse.csr_matrix((ratings.rating, (ratings.user_id, ratings.item_id)))
    assert build(matrix, items).fingerprint == build(ratings, items).fingerprint
    assert build(matrix[:, 1:], items.drop(columns="item_id")).n_items == 20


def test_ratings_alone_give_a_learned_space(ratings, items, build, lists_of):
    world = World.from_ratings(ratings, min_interactions=1)
    assert lists_of(world) == ratings.groupby("user_id").item_id.agg(set).to_dict()
    assert build(ratings, items.head(3), space="learned").fingerprint == world.fingerprint
    with pytest.raises(ValueError, match="need an item table"):
        World.from_ratings(ratings, features=["genres"])


def test_a_mostly_empty_conventional_column_keeps_its_role(ratings, build):
    guests = ratings.assign(user_id=None)
    sales = (
        pd.concat([ratings, guests, guests])
        .assign(shop=np.resize(list("abcdefg"), 360))
        .drop(columns="rating")
    )
    assert list(build(sales, None).user_ids) == list(range(1, 13))


def test_role_error_lists_every_column_with_values(ratings, build):
    with pytest.raises(ValueError, match="cannot determine") as raised:
        build(ratings.set_axis(["wer", "was", "wie"], axis=1), None)
    assert str(raised.value).splitlines()[1:] == [
        "Columns:",
        "  1. wer: '1', '2', '3', ...",
        "  2. was: '2', '11', '19', ...",
        "  3. wie: '4.5', '2.5', '3', ...",
        "Proposed: user_column='wer', item_column='was'",
    ]


ALTERNATIVE_NAMES = {
    "user_id": ["user_id", "User ID", "customer", "reviewerID", "wer"],
    "item_id": ["item_id", "movieId", "SKU", "game-title", "was"],
    "rating": ["rating", "Stars", "score", "like_dislike", "wie"],
}


def generate_padding(rng, row_count):
    """Return columns that could be mistaken for a user, an item or an outcome."""
    return {
        "Country": rng.choice(list("ABCDEFGH"), row_count),
        "shop": rng.integers(1, 21, row_count),
        "timestamp": rng.integers(1_600_000_000, 1_700_000_000, row_count),
        "order_id": np.arange(row_count) // 3,
        "price": rng.random(row_count).round(2) * 5,
        "helpful": rng.integers(0, 2, row_count),
        "visits": rng.geometric(0.05, row_count),
        "blank": None,
    }


def test_shuffled_renamed_and_padded_columns_give_the_same_data_or_an_error(ratings, items, write):
    def read_contents(rating_table, item_table):
        dataset = create_ratings_spec(write("r.csv", rating_table), write("i.csv", item_table)).read()
        matrices = (
            dataset.pairs.positive.toarray(),
            dataset.pairs.negative.toarray(),
            dataset.catalog.features,
        )
        return dataset.pairs.user_ids, dataset.catalog.ids, [matrix.tolist() for matrix in matrices]

    def shuffle_table(table):
        return table.iloc[rng.permutation(len(table)), rng.permutation(table.shape[1])]

    ratings["rating"] = np.resize([4, 1, 5, 3, 2, 4, 5], len(ratings))
    expected = read_contents(ratings, items)
    success_count = 0
    for seed in range(80):
        rng = np.random.default_rng(seed)
        padding = {
            name: cells for name, cells in generate_padding(rng, len(ratings)).items() if rng.random() < 0.3
        }
        new_names = {name: rng.choice(choices) for name, choices in ALTERNATIVE_NAMES.items()}
        rating_table = shuffle_table(ratings.rename(columns=new_names).assign(**padding))
        item_table = shuffle_table(
            items.rename(columns={"item_id": rng.choice(ALTERNATIVE_NAMES["item_id"])})
        )
        try:
            contents = read_contents(rating_table, item_table)
        except ValueError:
            continue
        assert contents == expected, f"seed {seed}"
        success_count += 1
    assert success_count >= 40


@pytest.mark.parametrize(
    ("interaction_counts", "expected"),
    [
        ([100] * 200 + [1] * 5000, 100),
        ([100] * 199 + [50] + [1] * 5000, 50),
        ([100] * 3 + [60] * 117, 50),
        ([20] * 5 + [9] * 5, 20),
        ([20] * 4 + [9] * 6, 5),
        ([2] * 10, 5),
    ],
)
def test_default_threshold_keeps_200_users_or_half(interaction_counts, expected):
    counts = np.array(interaction_counts)
    assert resolve_min_interactions(BuildSettings(), counts).min_interactions == expected
    assert resolve_min_interactions(BuildSettings(min_interactions=7), counts).min_interactions == 7
