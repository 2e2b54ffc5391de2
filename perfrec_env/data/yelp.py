"""The restaurants of the Yelp Open Dataset, as in the paper's §6."""

import os
from typing import Any

import numpy as np

from perfrec_env.data.cache import identify_file
from perfrec_env.data.dataset import Catalog, Dataset, DatasetSpec, FloatArray
from perfrec_env.data.feature_kinds import read_tags
from perfrec_env.data.interactions import build_pairs
from perfrec_env.data.item_rows import ItemRows, select_item_rows
from perfrec_env.data.log import BuildLog, format_examples
from perfrec_env.data.outcomes import find_outcome_column
from perfrec_env.data.roles import IdColumns
from perfrec_env.data.settings import BuildSettings, format_option
from perfrec_env.data.tables import ReadOptions, read_table
from perfrec_env.data.tables.sources import File, find_files
from perfrec_env.data.yelp_features import FEATURE_NAMES, encode_restaurant

_LAYOUTS = [(f"{prefix}business.json", f"{prefix}review.json") for prefix in ("yelp_academic_dataset_", "")]
_FIELDS = {"user_id", "business_id", "stars", "attributes", "categories", "latitude", "longitude"}


def create_yelp_spec(data_path: str | os.PathLike[str], **settings: Any) -> DatasetSpec:
    """Prepare to read the Yelp Open Dataset. Reviews are streamed, and their text is not kept.

    Args:
        data_path: The directory of the JSON files.
        **settings: Fields of `BuildSettings`.

    Returns:
        The specification of the data set.

    Raises:
        FileNotFoundError: If the business or review file is absent.
    """
    build_settings = BuildSettings.from_options(settings).with_paper_threshold()
    business_file, review_file = find_files(data_path, "Yelp", _LAYOUTS)

    def read_dataset() -> Dataset:
        log = BuildLog()
        catalog = read_restaurants(business_file, log, build_settings.max_features)
        reviews = read_table([review_file], "reviews", ReadOptions(), log, _FIELDS.__contains__)
        id_columns = IdColumns(reviews, reviews.get_column("user_id"), reviews.get_column("business_id"))
        stars = find_outcome_column(id_columns, ReadOptions(), build_settings)
        return Dataset("Yelp", catalog, build_pairs(id_columns, stars, catalog, build_settings, log), log)

    content = ["yelp", identify_file(business_file), identify_file(review_file)]
    return DatasetSpec(content, read_dataset, build_settings)


def read_restaurants(business_file: File, log: BuildLog, max_features: int = len(FEATURE_NAMES)) -> Catalog:
    """Read the businesses in the category Restaurants.

    Args:
        business_file: Yelp's JSON file of businesses.
        log: Receives the dropped businesses and features.
        max_features: How many of the commonest features to keep.

    Returns:
        The restaurants, with their features and coordinates.

    Raises:
        ValueError: If the file is not in Yelp's format, or a restaurant has none of the features.
    """
    table = read_table([business_file], "businesses", ReadOptions(), log, _FIELDS.__contains__)
    id_column = table.get_column("business_id")
    categories = read_tags(table.get_column("categories"), "tags", separator=",")
    restaurant_ids = set(id_column.ids.get_distinct(np.array(["restaurants" in tags for tags in categories])))
    if not restaurant_ids:
        raise ValueError(f"{table.name} has no business in the category Restaurants. Use Yelp's own file.")
    rows = select_item_rows(table, id_column, restaurant_ids, log, reason="outside the category Restaurants")
    features = _encode_restaurants(rows)

    names = np.array(FEATURE_NAMES)
    item_counts = (features > -1).sum(axis=0)
    is_kept = np.isin(names, names[np.argsort(-item_counts, kind="stable")[:max_features]])
    if absent_names := names[item_counts == 0].tolist():
        log.chosen.append(f"{table.name}: no restaurant has {format_examples(absent_names, 8)}")
    if not features[:, is_kept].any(axis=1).all():
        raise ValueError(
            f"Some restaurants have none of {max_features} features. Raise {format_option('max_features')}."
        )
    reason = f"beyond the {max_features} commonest: {format_examples(names[~is_kept].tolist())}"
    log.record_dropped((~is_kept).sum(), "feature", reason)
    source = f"the restaurants of {table.name}"
    return Catalog(source, rows.ids, features[:, is_kept], names[is_kept].tolist(), rows.read_coordinates())


def _encode_restaurants(rows: ItemRows) -> FloatArray:
    """Return all features of each restaurant. An unknown level takes the mean of the known ones."""
    stars = rows.table.get_column("stars")
    stars.reject_cells(
        np.abs(stars.require_numbers() - 3) > 2, "is not between 1 and 5. Use Yelp's own file."
    )
    attributes = rows.table.get_column("attributes")
    is_object = np.array([isinstance(cell, dict) for cell in attributes.cells])
    attributes.reject_cells(
        attributes.cells.notna().to_numpy() & ~is_object, "is not a JSON object. Use Yelp's own file."
    )
    categories = read_tags(rows.table.get_column("categories"), "tags", separator=",")
    encoded_rows = [
        encode_restaurant(star_value, cell if isinstance(cell, dict) else {}, set(tags))
        for star_value, cell, tags in zip(stars.numbers, attributes.cells, categories, strict=True)
    ]
    features = rows.merge_rows(stars, np.array(encoded_rows))
    for values in features.T:
        is_unknown = np.isnan(values)
        values[is_unknown] = -1 if is_unknown.all() else values[~is_unknown].mean()
    return features
