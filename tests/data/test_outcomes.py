"""The classification of rows as likes and dislikes."""

import numpy as np
import pytest

from perfrec_env.data.ratings import create_ratings_spec


@pytest.fixture
def stars(ratings):
    return ratings.assign(rating=np.resize([4, 1, 5, 3, 2, 4, 5], len(ratings)))


@pytest.fixture
def read_likes(items, build, lists_of):
    return lambda ratings, **options: lists_of(build(ratings, items, **options))


def group_items(ratings):
    return ratings.groupby("user_id").item_id.agg(set).to_dict()


SCALES = {
    "five": [1, 2, 3, 4, 5],
    "halves": [0.5, 2, 2.5, 4.5, 5],
    "from zero": [0, 1, 3, 3, 4],
    "ten": [1, 4, 5, 8, 10],
    "hundred": [20, 40, 60, 80, 100],
    "fraction": [0.2, 0.4, 0.6, 0.8, 1],
    "signed": [-9.5, -0.3, 0.4, 5, 9.8],
    "with a unit": ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"],
    "out of five": ["1/5", "2/5", "3/5", "4/5", "5/5"],
    "words": ["Not Recommended", "dislike", "ok", "like", "Recommended"],
    "0 is unrated": [1, 4, 8, 0, 10],
    "-1 is unrated": [1, 4, -1, 8, 10],
    "negative beside counts": [-1, -1, 1, 2, 60],
    "signed confidences": [-40, -40, 40, 40, 40],
    "a gap is unrated": [1, 2, None, 4, 5],
}


@pytest.mark.parametrize("scale", SCALES.values(), ids=SCALES)
def test_one_or_two_stars_are_dislikes_on_any_scale(scale, stars, read_likes):
    assert read_likes(stars.assign(rating=[scale[star - 1] for star in stars.rating])) == group_items(
        stars[stars.rating > 2]
    )


def test_stars_need_no_header(stars, read_likes):
    assert read_likes(stars.set_axis(range(3), axis=1)) == group_items(stars[stars.rating > 2])


@pytest.mark.parametrize(
    "options", [{"ground_truth": "paper"}, {"rating_column": "none"}, {"positive_above": 0}]
)
def test_every_row_can_count_as_a_like(options, stars, read_likes):
    assert read_likes(stars, **options) == group_items(stars)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("rating", [1, 1, 2, 1, 3, 9, 1]),
        ("rating", [3, 700, 41]),
        ("quantity", [1, 2, 5, 4]),
        ("", [1, 1, 1, 2, 6]),
    ],
)
def test_counts_are_all_likes(name, counts, ratings, read_likes):
    assert read_likes(ratings.drop(columns="rating").assign(**{name: np.resize(counts, 120)})) == group_items(
        ratings
    )


@pytest.mark.parametrize(("name", "liked"), [("is_click", True), ("voted_up", True), ("skipped", False)])
def test_conventional_outcome_names(name, liked, stars, read_likes):
    impressions = stars.drop(columns="rating").assign(**{name: (stars.rating > 2) == liked})
    assert read_likes(impressions) == group_items(stars[stars.rating > 2])


def test_possible_outcome_column_requires_option(stars, read_likes):
    impressions = stars.drop(columns="rating").assign(y=(stars.rating > 2).astype(int))
    with pytest.raises(ValueError, match=r"'y' looks like a rating or an outcome.*--rating-column.*'none'"):
        read_likes(impressions)
    assert read_likes(impressions, rating_column="y") == group_items(stars[stars.rating > 2])
    assert read_likes(impressions, rating_column="none") == group_items(stars)


def test_rating_off_the_scale_raises(stars, read_likes):
    stars.loc[3, "rating"] = 55
    with pytest.raises(ValueError, match=r"row 4, column 'rating': '55' is off the scale.*--positive-above"):
        read_likes(stars)
    assert read_likes(stars, positive_above=2) == group_items(stars[stars.rating > 2])


def test_user_hashes_ignore_build_settings(stars, items):
    def hash_users(*tables, **options):
        return set(create_ratings_spec(*tables, **options).read().pairs.user_hashes)

    assert hash_users(stars, items.head(15), positive_above=4) == hash_users(stars.iloc[::-1])
    assert not hash_users(stars) & hash_users(stars.assign(user_id=13 - stars.user_id))


@pytest.mark.parametrize("values", [("like", "dislike"), (1, 0), (1, -1)])
def test_a_name_with_both_outcomes_is_not_inverted(values, stars, read_likes):
    outcomes = stars.drop(columns="rating").assign(like_dislike=np.where(stars.rating > 2, *values))
    assert read_likes(outcomes) == group_items(stars[stars.rating > 2])


@pytest.mark.parametrize(
    ("name", "values", "quoted"),
    [
        ("rating", ["skipped", *[1, 3, 5] * 40], "'skipped' is not a finite number"),
        ("rating", ["like", "dislike", "meh"], "'meh' is not a known word"),
        ("rating", [-9.5, 3.2, 9.8, 99], "'99' is off the scale"),
        ("rating", [10, 30, 40, 50], "'50' is the highest value, and ends no known rating scale"),
        ("", [1, 1, 1, 2, 5], "'5' is the highest value, and could end a rating scale or be a count"),
        ("liked", [0], "no row is a like"),
    ],
)
def test_a_value_that_fits_no_rule_is_quoted(name, values, quoted, ratings, read_likes):
    outcomes = np.resize(np.array(values, dtype=object), len(ratings))
    with pytest.raises(ValueError, match=f"{quoted}.*--rating-column"):
        read_likes(ratings.drop(columns="rating").assign(**{name: outcomes}))
