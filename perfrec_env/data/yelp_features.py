"""The paper's 43 restaurant features (Appendix D.1), from a Yelp business record.

The paper names the features but not the categories behind each cuisine, so those groups are defined here.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from perfrec_env.data.tables.names import normalize_name

_ATTRIBUTES = (
    "RestaurantsGoodForGroups RestaurantsReservations BikeParking HasTV RestaurantsTakeOut Caters "
    "OutdoorSeating DogsAllowed RestaurantsDelivery RestaurantsTableService BusinessAcceptsCreditCards "
    "WheelchairAccessible DriveThru HappyHour Corkage"
)
_FLAGS = {
    " ".join(re.findall("[A-Z]+[a-z]*", re.sub("Restaurants|Business", "", attribute))).lower(): attribute
    for attribute in _ATTRIBUTES.split()
}
_LEVELS = {
    "alcohol": ("Alcohol", ("none", "beer_and_wine", "full_bar")),
    "attire": ("RestaurantsAttire", ("casual", "dressy", "formal")),
    "price range": ("RestaurantsPriceRange2", ("1", "2", "3", "4")),
    "noise level": ("NoiseLevel", ("quiet", "average", "loud", "very_loud")),
}
_MEALS = ("dessert", "latenight", "lunch", "dinner", "brunch", "breakfast")
_CUISINES = {
    "japanese": "japanese, sushi bars, ramen, teppanyaki, izakaya, japanese curry",
    "chinese": "chinese, cantonese, szechuan, shanghainese, dim sum, hot pot, taiwanese",
    "indian": "indian, pakistani, bangladeshi, sri lankan, himalayan/nepalese",
    "middle eastern": "middle eastern, lebanese, turkish, persian/iranian, arabic, falafel, kebab",
    "mexican": "mexican, tex-mex, tacos, new mexican cuisine",
    "sweets": "desserts, bakeries, donuts, cupcakes, patisserie/cake shop, creperies, waffles",
    "coffee": "coffee & tea, cafes, coffee roasteries, tea rooms",
    "italian": "italian, pizza, pasta shops, sicilian, tuscan",
    "burgers": "burgers",
    "hot dogs": "hot dogs",
    "sandwiches": "sandwiches, delis, wraps, bagels, cheesesteaks",
    "steak": "steakhouses",
    "pizza": "pizza",
    "seafood": "seafood, fish & chips",
    "fast food": "fast food",
    "vegan": "vegan, vegetarian",
    "ice cream": "ice cream & frozen yogurt, gelato, shaved ice",
}
FEATURE_NAMES = ["stars", *_LEVELS, *_FLAGS, *(f"good for {meal}" for meal in _MEALS), *_CUISINES]

# Yelp stores Python reprs: "u'casual'", "'casual'" and "casual" are one value, and dicts are inside strings.
_QUOTED = re.compile(r"u?'(.*)'")
_TRUE_KEYS = re.compile(r"(\w+)['\"]: *true")
_NAMES_BEFORE_2017 = {
    "takesreservations": "reservations",
    "waiterservice": "tableservice",
    "goodfor": "goodformeal",
}


def encode_restaurant(stars: float, attributes: Mapping[str, Any], categories: set[str]) -> list[float]:
    """Encode one business.

    Args:
        stars: Its mean rating, from 1 to 5.
        attributes: Its attributes, in the spelling of any release.
        categories: Its categories, in lower case.

    Returns:
        Values in [-1, 1], in the order of `FEATURE_NAMES`. An unknown flag is -1, and an unknown level NaN.
    """
    values = {_normalize_attribute_name(name): value for name, value in attributes.items()}

    def get_value(attribute: str) -> str:
        text = str(values.get(_normalize_attribute_name(attribute))).strip()
        if text == "None":  # Unknown, whereas "none" is a level of Alcohol.
            return ""
        quoted = _QUOTED.fullmatch(text)
        return (quoted[1] if quoted else text).lower()

    levels = []
    for attribute, order in _LEVELS.values():
        level = get_value(attribute)
        levels.append(2 * order.index(level) / (len(order) - 1) - 1 if level in order else float("nan"))
    meals = _TRUE_KEYS.findall(get_value("GoodForMeal"))
    flags = [
        *(get_value(attribute) == "true" for attribute in _FLAGS.values()),
        *(meal in meals for meal in _MEALS),
        *(bool(categories & set(group.split(", "))) for group in _CUISINES.values()),
    ]
    return [(stars - 3) / 2, *levels, *(1.0 if flag else -1.0 for flag in flags)]


@cache
def _normalize_attribute_name(name: str) -> str:
    """Return the same key for `RestaurantsPriceRange2` and its spelling before 2017, `Price Range`."""
    key = re.sub(r"^(restaurants|business)|2$", "", normalize_name(name))
    return _NAMES_BEFORE_2017.get(key, key)
