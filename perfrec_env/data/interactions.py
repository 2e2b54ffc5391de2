"""Convert rows of ratings into distinct likes and dislikes, independently of the order of the rows."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from perfrec_env.data.dataset import BoolArray, Catalog, Pairs
from perfrec_env.data.log import BuildLog, format_count, format_examples
from perfrec_env.data.outcomes import classify_outcomes
from perfrec_env.data.roles import IdColumns
from perfrec_env.data.settings import BuildSettings
from perfrec_env.data.tables.columns import Column, Factorized

_USER_HASH_COUNT = 64


def build_pairs(
    id_columns: IdColumns, outcome: Column | None, catalog: Catalog, settings: BuildSettings, log: BuildLog
) -> Pairs:
    """Build the matrices of likes and dislikes. A repeated pair is a like if any of its rows is one.

    Args:
        id_columns: The ratings, with their user and item columns.
        outcome: The outcome column, or `None` if every row is a like.
        catalog: The items. Rows of other items are dropped.
        settings: The settings that decide which outcomes are likes.
        log: Receives the roles of the columns and the dropped rows.

    Returns:
        The distinct pairs.
    """
    table, user, item = id_columns
    roles = {"user": user, "item": item, "rating": outcome}
    note = ", ".join(f"{role} = {column.name!r}" for role, column in roles.items() if column is not None)
    if unused_names := [column.name for column in table.drop_columns(*roles.values()).columns]:
        note += f"; unused: {format_examples(unused_names, 8)}"
    log.chosen.append(f"{table.name}: {note}")

    lacks_id = user.ids.match_cells("") | item.ids.match_cells("")
    location = user.format_location(lacks_id.argmax())
    log.record_dropped(
        lacks_id.sum(), "row", f"of {table.name} without a user or an item, first at {location}"
    )
    item_indices = item.ids.get_indices(catalog.ids)
    is_unknown = (item_indices < 0) & ~lacks_id
    unknown_ids = item.ids.get_distinct(is_unknown)
    unknown_items = f"{format_count(len(unknown_ids), 'item')} not among {catalog.source}"
    log.record_dropped(
        is_unknown.sum(), "row", f"of {table.name} for {unknown_items}: {format_examples(unknown_ids)}"
    )

    is_usable = ~lacks_id & ~is_unknown
    is_like = is_usable.copy()
    is_dislike = np.zeros_like(is_usable)
    if outcome is not None and is_usable.any():
        usable_outcomes = outcome if is_usable.all() else outcome.select_rows(is_usable)
        is_like[is_usable], is_dislike[is_usable] = classify_outcomes(usable_outcomes, settings, log)
    user_ids = user.ids.get_distinct(is_like | is_dislike)
    user_indices = user.ids.get_indices(user_ids)

    def build_matrix(row_mask: BoolArray) -> csr_array[np.bool_]:
        indices = (user_indices[row_mask].astype(np.int32), item_indices[row_mask].astype(np.int32))
        return csr_array((row_mask[row_mask], indices), shape=(len(user_ids), len(catalog.ids)))

    positive = build_matrix(is_like)
    negative = build_matrix(is_dislike) > positive
    repeat_count = (is_like | is_dislike).sum() - positive.nnz - negative.nnz
    log.record_dropped(repeat_count, "row", f"of {table.name} repeating a user-item pair")
    return Pairs(table.name, user_ids, positive, negative, _hash_users(user.ids, item.ids, ~lacks_id))


def _hash_users(users: Factorized, items: Factorized, row_mask: BoolArray) -> tuple[str, ...]:
    """Return the lowest hashes of a user's id together with the set of that user's item ids."""
    has_pair = csr_array((row_mask, (users.codes, items.codes)))
    user_hashes = pd.util.hash_array(np.array(users.values, dtype=object))
    item_hashes = pd.util.hash_array(np.array(items.values, dtype=object))
    hashes = pd.util.hash_array(user_hashes + has_pair @ item_hashes)[has_pair.sum(axis=1) > 0]
    return tuple(f"{value:016x}" for value in np.sort(hashes)[:_USER_HASH_COUNT])
