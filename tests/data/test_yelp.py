import json
import tracemalloc

import pytest

from perfrec_env import World
from perfrec_env.data.log import BuildLog
from perfrec_env.data.yelp import read_restaurants

BUSINESSES = "yelp_academic_dataset_business.json"
REVIEWS = "yelp_academic_dataset_review.json"


def create_business(id_, categories="Restaurants", attributes=None, stars=3.0):
    coordinates = {"latitude": 50 + len(id_), "longitude": sum(map(ord, id_)) % 90}
    return {
        "business_id": id_,
        "stars": stars,
        "categories": categories,
        "attributes": attributes,
        **coordinates,
    }


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("format_value", ["u'{}'".format, "'{}'".format, str])
def test_restaurants_get_the_papers_43_features(format_value, write):
    attributes = {
        "Alcohol": format_value("beer_and_wine"),
        "NoiseLevel": format_value("loud"),
        "RestaurantsPriceRange2": "4",
        "RestaurantsAttire": "None",
        "HasTV": "True",
        "Caters": "False",
        "DriveThru": "None",
        "GoodForMeal": "{'dessert': False, u'latenight': True, 'lunch': None, 'dinner': True}",
    }
    records = [
        create_business("a", "Pizza, Restaurants, Coffee & Tea", attributes, stars=4.5),
        create_business("b", attributes={"Alcohol": format_value("none")}),
        create_business("c"),
        create_business("d", "Doctors, Restaurant Supplies"),
        create_business("e", None),
    ]
    catalog = read_restaurants(write(BUSINESSES, format_json_lines(records)), BuildLog())
    assert catalog.ids == ["a", "b", "c"]
    assert catalog.features.shape == (3, 43)
    first, second, third = (dict(zip(catalog.feature_names, row, strict=True)) for row in catalog.features)
    present = ["price range", "has tv", "good for latenight", "good for dinner", "pizza", "italian", "coffee"]
    levels = {"stars": 0.75, "alcohol": 0, "noise level": 1 / 3, "attire": -1}
    assert first == pytest.approx(dict.fromkeys(first, -1) | dict.fromkeys(present, 1) | levels)
    assert (second["alcohol"], third["alcohol"]) == (-1, -0.5)


@pytest.fixture
def write_yelp_files(ratings, write):
    def write_yelp_files(text=""):
        businesses = [create_business(f"b{item}", stars=1 + item % 5) for item in range(1, 21)] + [
            create_business("vet", "Pets")
        ]
        write(f"yelp/{BUSINESSES}", format_json_lines(businesses))
        visits = [(user, f"b{item}", stars) for user, item, stars in ratings.itertuples(index=False)]
        reviews = [
            {"user_id": f"u{user}", "business_id": business_id, "stars": stars, "text": f"{number}{text}"}
            for number, (user, business_id, stars) in enumerate([*visits, visits[0], (1, "vet", 5)])
        ]
        return write(f"yelp/{REVIEWS}", format_json_lines(reviews)).parent

    return write_yelp_files


def test_a_world_holds_restaurants_only(write_yelp_files, ratings, lists_of, notes):
    world = World.from_yelp(write_yelp_files(), min_interactions=10, ground_truth="paper")
    assert lists_of(world)["u1"] == {f"b{item}" for item in ratings.item_id[ratings.user_id == 1]}
    assert (world.n_users, world.n_items, world.n_features) == (12, 20, 43)
    for note in ["nearest unvisited places", "outside the category Restaurants: 'vet'", "repeating"]:
        assert note in notes(world)
    capped = World.from_yelp(write_yelp_files(), min_interactions=10, max_features=5)
    assert capped.n_features == 5
    assert capped.provenance["feature_names"][0] == "stars"


def test_memory_does_not_grow_with_the_review_text(write_yelp_files):
    World.from_yelp(write_yelp_files(), min_interactions=10)  # Imports are not to be counted.
    directory = write_yelp_files(text="x" * 250_000)
    tracemalloc.start()
    try:
        World.from_yelp(directory, min_interactions=10)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (directory / REVIEWS).stat().st_size / 4


def test_truncated_review_file_raises(write_yelp_files):
    reviews = write_yelp_files() / REVIEWS
    reviews.write_text(reviews.read_text()[:-20])
    with pytest.raises(ValueError, match=f"{REVIEWS}, line 122.*cut short"):
        World.from_yelp(reviews.parent)


def test_attributes_are_read_in_the_spelling_before_2017(write):
    attributes = {"Price Range": 4, "Take-out": True, "Takes Reservations": True, "Good For": {"lunch": True}}
    path = write(BUSINESSES, format_json_lines([create_business("a", ["Restaurants"], attributes)]))
    catalog = read_restaurants(path, BuildLog())
    present = {
        name for name, value in zip(catalog.feature_names, catalog.features[0], strict=True) if value == 1
    }
    assert present == {"price range", "take out", "reservations", "good for lunch"}
