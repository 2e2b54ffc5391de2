"""Read snapshots of a catalog and of user embeddings, as `record` writes them, for `estimate_creators`."""

import itertools
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfrec_bench.csv_files import escape_formula
from perfrec_env import World
from perfrec_env.data.dataset import FloatArray
from perfrec_env.data.features import read_vectors
from perfrec_env.data.log import BuildLog, format_count, format_examples
from perfrec_env.data.roles import find_conventional_ids, find_id_columns, raise_role_error
from perfrec_env.data.settings import format_option
from perfrec_env.data.tables import Column, ReadOptions, Table, names, read_table, resolve_source
from perfrec_env.data.tables.cells import is_number

_RECORDED_COLUMNS = "round|degreesmoved|degreesfromstart"
_MAX_SCALE_RATIO = 100


class SnapshotHistory(NamedTuple):
    """The arguments of `estimate_creators`, and how they were read.

    Attributes:
        snapshots: The item features of each round, each `(item_count, feature_count)`.
        embeddings: The user embeddings that led to each later snapshot, `(user_count, feature_count)`.
        candidates: Each user's item indices, or `None` if every user has every item.
        feature_names: The names of the features.
        dropped: Notes on what was left out.
    """

    snapshots: list[FloatArray]
    embeddings: list[FloatArray]
    candidates: list[list[int]] | None
    feature_names: list[str]
    dropped: list[str]


def read_history(
    item_files: Sequence[Path],
    embedding_files: Sequence[Path],
    lists: Path | World | None,
    options: ReadOptions,
) -> SnapshotHistory:
    """Read snapshots and embeddings. Each file is one round, or has a `round` column.

    Args:
        item_files: Tables of item ids and features.
        embedding_files: Tables of user ids and the same features. Those of round `r` led to its items.
        lists: A table of user-item pairs, or a world, that gives the users' candidate lists.
        options: How to read the tables. `features` and `ignore` apply to both items and embeddings.

    Returns:
        The arrays for the users and items that are in every round.

    Raises:
        ValueError: If a table is invalid, or the rounds, ids or features of the tables do not match.
    """
    log = BuildLog()
    items_by_round = _read_rounds(item_files, "item", options, log)
    users_by_round = _read_rounds(embedding_files, "user", options, log)
    rounds = sorted(items_by_round)
    if len(rounds) < 2:
        raise ValueError("There is one snapshot. Give --items twice, or a file with a round column.")
    for earlier, later in itertools.pairwise(rounds):
        if later != earlier + 1:
            raise ValueError(f"The snapshots jump from round {earlier} to {later}. Renumber them.")
    if len(users_by_round) == 1 or len(users_by_round) == len(embedding_files) == len(rounds) - 1:
        users_by_round = dict(zip(rounds[1:], itertools.cycle(users_by_round.values())))
    if missing_rounds := [number for number in rounds[1:] if number not in users_by_round]:
        raise ValueError(
            f"There are no embeddings for round {missing_rounds[0]}. "
            "Give those of each round, or one set for all."
        )
    item_frames = [items_by_round[number] for number in rounds]
    user_frames = [users_by_round[number] for number in rounds[1:]]
    feature_names = item_frames[0].columns
    for frame in (*item_frames, *user_frames):
        if unshared_names := sorted(feature_names.symmetric_difference(frame.columns)):
            raise ValueError(
                f"Only some of the files have {format_examples(unshared_names)}. Give them all the same "
                "feature columns, or leave these out with --ignore."
            )
    if not options.features:
        _validate_feature_scales(pd.concat([*item_frames, *user_frames]))
    item_ids = _find_common_ids(item_frames, "item", log)
    user_ids = _find_common_ids(user_frames, "user", log)
    return SnapshotHistory(
        snapshots=[frame.loc[item_ids, feature_names].to_numpy() for frame in item_frames],
        embeddings=[frame.loc[user_ids, feature_names].to_numpy() for frame in user_frames],
        candidates=None if lists is None else _read_candidates(lists, user_ids, item_ids, options, log),
        feature_names=list(feature_names),
        dropped=log.dropped,
    )


def _read_rounds(
    files: Sequence[Path], role: str, options: ReadOptions, log: BuildLog
) -> dict[int, pd.DataFrame]:
    """Return, for each round, the features of the users or items (`role`), indexed by id."""
    frames_by_round: dict[int, pd.DataFrame] = {}
    for file_index, file in enumerate(files):
        table = read_table(resolve_source(file), "items", options, log)
        id_column = _find_id_column(table, role, options)
        id_column.reject_cells(id_column.ids.match_cells(""), "is not an id. Correct it, or remove the row.")
        features = _read_features(table.drop_columns(id_column), options, log)
        frame = pd.DataFrame(features, index=_get_escaped_ids(id_column))
        round_numbers = np.full(len(frame), file_index)
        for column in table.find_named("round"):
            column.reject_cells(
                ~np.isfinite(column.numbers) | (np.nan_to_num(column.numbers) % 1 > 0), "is not an integer."
            )
            round_numbers = column.numbers.astype(np.int64)
        is_repeated = frame.set_index(round_numbers, append=True).index.duplicated()
        id_column.reject_cells(is_repeated, "comes twice in a round. Keep one row.")
        for number in np.unique(round_numbers).tolist():
            if number in frames_by_round:
                raise ValueError(f"{file} repeats round {number} of another file. Give each round once.")
            frames_by_round[number] = frame[round_numbers == number]
    return frames_by_round


def _find_id_column(table: Table, role: str, options: ReadOptions) -> Column:
    option_name = "item_id_column" if role == "item" else "user_column"
    if (requested := getattr(options, option_name)) is not None:
        return table.get_column(requested)
    columns = find_conventional_ids(table, names.ITEM if role == "item" else names.USER) or table.find_named(
        "id"
    )
    if len(columns) == 1:
        return columns[0]
    others = table.drop_columns(*table.find_named(_RECORDED_COLUMNS, names.TIME)).columns
    proposal = next(iter(columns or others), None)
    problem = (
        f"cannot determine the {role} ids. Name their column {role}_id, or set {format_option(option_name)}."
    )
    raise_role_error(problem, table, **{option_name: proposal})


def _read_features(table: Table, options: ReadOptions, log: BuildLog) -> dict[str, FloatArray]:
    """Return the features by name: the columns of numbers, and the elements of columns of vectors."""
    columns = table.drop_columns(*table.find_named(_RECORDED_COLUMNS)).columns
    requested = table.get_columns(options.features)
    features = {}
    dropped_names: dict[str, list[str]] = {}
    for column in columns:
        name = column.name.casefold()
        if any(fnmatchcase(name, pattern.casefold()) for pattern in options.ignore) or (
            requested and column not in requested
        ):
            reason = "on request"
        elif not requested and (
            not column.is_named or names.matches_name(name, names.TIME, names.ROW_NUMBER)
        ):
            reason = "with times or row numbers"
        elif len(column.finite_numbers):
            column.reject_cells(~np.isfinite(column.numbers), "is not a number. Correct it, or use --ignore.")
            features[name] = column.numbers
            continue
        elif _holds_vectors(column):
            vectors = read_vectors(column)
            column.reject_cells(
                np.isnan(vectors).any(axis=1), "is not a vector. Correct it, or use --ignore."
            )
            features |= {f"{name}[{index}]": values for index, values in enumerate(vectors.T)}
            continue
        else:
            reason = "without numbers"
        dropped_names.setdefault(reason, []).append(column.name)
    for reason, column_names in dropped_names.items():
        log.record_dropped(
            len(column_names), "column", f"of {table.name} {reason}: {format_examples(column_names)}"
        )
    return features


def _holds_vectors(column: Column) -> bool:
    lists = column.split_lists()
    return (
        sum(len(cell) > 1 and all(is_number(str(value)) for value in cell) for cell in lists) > len(lists) / 2
    )


def _validate_feature_scales(frame: pd.DataFrame) -> None:
    """Raise `ValueError` for a column that is unlike the others: far larger, or integers among fractions."""
    magnitudes = frame.abs().max()
    is_integer = (frame % 1 == 0).all()
    is_unlike = magnitudes > _MAX_SCALE_RATIO * magnitudes[magnitudes > 0].quantile(
        0.5, interpolation="lower"
    )
    if not is_integer.all():
        is_unlike |= is_integer & (magnitudes > 1)
    if is_unlike.any():
        raise ValueError(
            f"Unlike the other features, {format_examples(list(frame.columns[is_unlike]))} holds "
            "integers or far larger numbers. Use --ignore, or list the features with --feature."
        )


def _get_escaped_ids(column: Column) -> list[str]:
    """Return the ids as `record` writes them, so that they match with or without its apostrophe."""
    ids = [escape_formula(id_) for id_ in column.ids.values]
    return [ids[code] for code in column.ids.codes]


def _find_common_ids(frames: Sequence[pd.DataFrame], role: str, log: BuildLog) -> list[str]:
    id_sets = [set(frame.index) for frame in frames]
    common_ids = sorted(set.intersection(*id_sets))
    other_ids = sorted(set.union(*id_sets).difference(common_ids))
    if len(common_ids) <= len(other_ids):
        total = len(common_ids) + len(other_ids)
        raise ValueError(
            f"Only {format_count(len(common_ids), role)} of {total:,} are in all rounds. Match the ids."
        )
    log.record_dropped(len(other_ids), role, f"not in every round: {format_examples(other_ids)}")
    return common_ids


def _read_candidates(
    source: Path | World, user_ids: list[str], item_ids: list[str], options: ReadOptions, log: BuildLog
) -> list[list[int]]:
    if isinstance(source, World):
        user_indices, candidate_indices = np.nonzero(source.candidate_mask)
        listed_indices = source.candidates[user_indices, candidate_indices]
        pair_users = [escape_formula(str(source.user_ids[index])) for index in user_indices.tolist()]
        pair_items = [escape_formula(str(source.item_ids[index])) for index in listed_indices.tolist()]
    else:
        table = read_table(resolve_source(source), "candidates", options, log)
        id_columns = find_id_columns(table, options, set(item_ids))
        pair_users = _get_escaped_ids(id_columns.user)
        pair_items = _get_escaped_ids(id_columns.item)
    item_indices = {item_id: index for index, item_id in enumerate(item_ids)}
    lists = {user_id: set[int]() for user_id in user_ids}
    known_count = 0
    for user_id, item_id in zip(pair_users, pair_items, strict=True):
        if user_id in lists and item_id in item_indices:
            lists[user_id].add(item_indices[item_id])
            known_count += 1
    if 2 * known_count < len(pair_users):
        raise ValueError(
            f"Only {known_count:,} of {len(pair_users):,} candidates have a known user and item. "
            "Match the ids."
        )
    log.record_dropped(len(pair_users) - known_count, "candidate", "of an unknown user or item")
    return [sorted(indices) for indices in lists.values()]
