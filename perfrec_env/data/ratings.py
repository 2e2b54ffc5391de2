"""Read a table of ratings, with optional tables of items and candidate lists, from files or from memory."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from perfrec_env.data.cache import identify_dataset, identify_file
from perfrec_env.data.dataset import Catalog, Dataset, DatasetSpec
from perfrec_env.data.feature_kinds import choose_feature_kinds
from perfrec_env.data.features import LEARNED_SPACE_ADVICE, encode_items
from perfrec_env.data.interactions import build_pairs
from perfrec_env.data.item_rows import pivot_properties, select_item_rows, validate_id_spelling
from perfrec_env.data.joins import find_item_id_column, list_item_ids
from perfrec_env.data.log import BuildLog
from perfrec_env.data.outcomes import find_outcome_column
from perfrec_env.data.roles import ColumnRoleError, IdColumns, find_id_columns
from perfrec_env.data.settings import BuildSettings, format_option
from perfrec_env.data.tables import Column, ReadOptions, Table, names, read_table, resolve_source
from perfrec_env.data.tables.cells import get_id_sort_key
from perfrec_env.data.tables.sources import Source


def create_ratings_spec(
    ratings: Any, items: Any = None, *, candidates: Any = None, **options: Any
) -> DatasetSpec:
    """Prepare to read the tables of `World.from_ratings`.

    Args:
        ratings: The interactions, in any form that `resolve_source` accepts.
        items: The item table, if there is one.
        candidates: The users' candidate lists, if they are given.
        **options: Fields of `ReadOptions` and `BuildSettings`.

    Returns:
        The specification. Files are not parsed until it is read, whereas tables in memory are parsed at once.

    Raises:
        ValueError: If an option is unknown or invalid.
    """
    read_option_names = [field.name for field in fields(ReadOptions)]
    read_options = ReadOptions(**{name: options.pop(name) for name in read_option_names if name in options})
    settings = BuildSettings.from_options(options, other_names=read_option_names)
    item_options = (
        read_options.features,
        read_options.kinds,
        read_options.ignore,
        read_options.item_id_column,
    )
    if items is None and any(item_options):
        raise ValueError(
            f"The options for item columns need an item table. Give it with {format_option('items')}."
        )
    sources = {"ratings": resolve_source(ratings)}
    for table_name, value in {"items": items, "candidates": candidates}.items():
        if value is not None:
            sources[table_name] = resolve_source(value, table_name)

    file_sources = {name: source for name, source in sources.items() if not isinstance(source, pd.DataFrame)}
    if len(file_sources) < len(sources):
        dataset = read_ratings(sources, read_options, settings)
        return DatasetSpec(identify_dataset(dataset), lambda: dataset, settings)
    file_identities = [[name, *map(identify_file, files)] for name, files in file_sources.items()]
    content = [asdict(read_options), *file_identities]
    return DatasetSpec(content, lambda: read_ratings(sources, read_options, settings), settings)


def read_ratings(
    sources: Mapping[str, Source],
    options: ReadOptions,
    settings: BuildSettings,
    item_header: Sequence[str] = (),
) -> Dataset:
    """Read and join the tables of a data set.

    Args:
        sources: The `"ratings"` and, optionally, the `"items"` and `"candidates"`.
        options: How to read the tables.
        settings: The settings of the build.
        item_header: The column names of an item table that has no header.

    Returns:
        The data set.

    Raises:
        ValueError: If a table is invalid, the role of a column is unclear, or the join fails.
    """
    requested_names = list(map(names.normalize_name, options.role_columns))

    def should_load(name: str) -> bool:
        is_requested = names.normalize_name(name) in requested_names or any(
            map(str.isdecimal, requested_names)
        )
        return is_requested or not names.matches_name(name, names.FREE_TEXT, names.TIME)

    log = BuildLog()
    ratings = read_table(sources["ratings"], "ratings", options, log, should_load)
    items = None
    if "items" in sources and settings.space != "learned":
        items = read_table(sources["items"], "items", options, log)
        if item_header and not items.has_header:
            renamed = [
                replace(column, name=name) for column, name in zip(items.columns, item_header, strict=False)
            ]
            items = Table(items.name, renamed)

    listed_ids = set() if items is None else list_item_ids(items, options)
    id_columns = find_id_columns(ratings, options, listed_ids)
    item_id_column = None if items is None else find_item_id_column(items, id_columns.item, options)
    outcome = find_outcome_column(id_columns, options, settings)
    if outcome is None and settings.positive_above is not None:
        raise ValueError(
            f"{format_option('positive_above')} needs ratings. Set {format_option('rating_column')}."
        )

    used_ids = set(id_columns.item.ids.values) - {""}
    list_columns = None
    if "candidates" in sources:
        candidates = read_table(sources["candidates"], "candidates", options, log)
        list_columns = _find_candidate_columns(
            candidates, used_ids | listed_ids, id_columns.user, id_columns.item
        )
        validate_id_spelling(id_columns.user, set(list_columns.user.ids.values))
        if items is not None:
            used_ids.update(list_columns.item.ids.values)

    if items is None or item_id_column is None:
        source = ratings.name
        item_ids = sorted(used_ids, key=get_id_sort_key)
        catalog = Catalog(f"the items of {ratings.name}", item_ids, np.empty((len(item_ids), 0)), [])
    else:
        source = f"{ratings.name} and {items.name}"
        rows = select_item_rows(items, item_id_column, used_ids, log)
        is_ratings_table = np.array_equal(id_columns.item.ids.codes, item_id_column.ids.codes)
        rows = rows if is_ratings_table else pivot_properties(rows, log)
        kinds = choose_feature_kinds(rows, options, is_ratings_table, log)
        coordinates = rows.read_coordinates(options.ignore) if settings.ground_truth == "paper" else None
        catalog = encode_items(rows, kinds, settings.max_features, coordinates, log)
        if options.item_id_column is None:
            _validate_coverage(id_columns.item, catalog, log)

    pairs = build_pairs(id_columns, outcome, catalog, settings, log)
    lists = None if list_columns is None else build_pairs(list_columns, None, catalog, settings, log)
    return Dataset(source, catalog, pairs, log, lists)


def _find_candidate_columns(
    table: Table, known_item_ids: Collection[str], user: Column, item: Column
) -> IdColumns:
    """Find the id columns of candidate lists, which may be named like the ratings' `user` and `item`."""
    user_name, item_name = (
        column.name if column.is_named and table.find_named(column.key) else None for column in (user, item)
    )
    try:
        return find_id_columns(table, ReadOptions(user_name, item_name), known_item_ids)
    except ColumnRoleError:
        raise ValueError(
            f"{table.name}: cannot determine the id columns. Name them user_id and item_id."
        ) from None


def _validate_coverage(rated: Column, catalog: Catalog, log: BuildLog) -> None:
    dropped_fraction = (rated.ids.get_indices(catalog.ids)[~rated.ids.match_cells("")] < 0).mean()
    if dropped_fraction > 0.5:
        raise log.create_error(
            f"Most rows of {rated.source} ({dropped_fraction:.0%}) would be dropped, since their items "
            f"are not among {catalog.source}. Confirm the ids with {format_option('item_id_column')}, "
            f"or {LEARNED_SPACE_ADVICE}."
        )
