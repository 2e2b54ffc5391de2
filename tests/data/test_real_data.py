import pytest

from perfrec_env import World
from perfrec_env.data.log import BuildLog
from perfrec_env.data.yelp import read_restaurants


def assert_world_shape(world, n_users, n_features):
    assert (world.n_users, world.n_features) == (n_users, n_features)
    assert world.candidate_mask.shape == (n_users, 40)
    assert world.candidate_mask.all()


def test_real_ratings_are_learnable(real_data, full_training):
    assert World.from_movielens(real_data / "ml-1m-prefix").provenance["held_out_accuracy"] > 0.62


def test_ml_100k_gives_the_same_world_through_recbole(real_data, lists_of):
    world = World.from_movielens(real_data / "ml-100k")
    assert_world_shape(world, 306, 19)
    atomic = real_data / "recbole-ml-100k"
    recbole_world = World.from_ratings(atomic / "ml-100k.inter", atomic / "ml-100k.item", features="class")
    assert lists_of(recbole_world) == lists_of(world)
    assert recbole_world.fingerprint == world.fingerprint


@pytest.mark.parametrize(
    ("directory", "n_users", "n_features"), [("ml-latest-small", 221, 20), ("ml-1m-prefix", 131, 18)]
)
def test_other_movielens_layouts(directory, n_users, n_features, real_data):
    assert_world_shape(World.from_movielens(real_data / directory), n_users, n_features)


def test_yelp_hin(real_data, notes):
    directory = real_data / "yelp-hin"
    world = World.from_ratings(directory / "user_business.dat", directory / "business_category.dat")
    assert_world_shape(world, 228, 43)
    assert "for 104 items not among" in notes(world)


@pytest.mark.parametrize(
    ("directory", "count"), [("yelp-2018", 81), ("yelp-2022", 1762), ("yelp-2022-edmonton", 1298)]
)
def test_raw_yelp_businesses_parse(directory, count, real_data):
    catalog = read_restaurants(real_data / directory / "yelp_academic_dataset_business.json", BuildLog())
    assert catalog.features.shape == (count, 43)
    assert (abs(catalog.features) <= 1).all()
    assert (catalog.features.std(axis=0) > 0).sum() >= 40


def test_raw_yelp_worlds(real_data):
    assert World.from_yelp(real_data / "yelp-2022-edmonton", min_interactions=4).n_users == 40
    with pytest.raises(ValueError, match="Too few active users"):
        World.from_yelp(real_data / "yelp-2022")
