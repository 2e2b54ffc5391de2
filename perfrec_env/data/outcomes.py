"""Find the outcome column of the ratings, and classify its values as likes and dislikes."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfrec_env.data.dataset import BoolArray, FloatArray
from perfrec_env.data.log import BuildLog, format_count
from perfrec_env.data.roles import IdColumns, get_requested_outcome, raise_role_error
from perfrec_env.data.settings import BuildSettings, format_option
from perfrec_env.data.tables import Column, ReadOptions, names
from perfrec_env.data.tables.cells import LIST_TYPES

_SCALE_MAXIMA = (1, 3, 5, 7, 10, 20, 100)
_STAR_MAXIMA = (5, 10)
_MIN_TIME_VALUE = 1e7
_MAX_OUTCOME_WORDS = 12
_LIKE_WORDS = (
    r"(really )?(like|love)d?( it)?|(very )?good|great|excellent|(it was )?(amazing|ok(ay)?)|neutral"
    r"|average|fair|pos(itive)?|recommend(ed)?|(thumbs?.?)?up|(view|click|play|watch|listen)(ed)?"
    r"|purchased?|buy|transaction|(add.?to.?)?cart|fav(ou?rite)?"
)
_DISLIKE_WORDS = (
    r"((did|do) )?not.(lik|rec).*|(dislike|hate)d?( it)?|skip(ped)?|(very )?(bad|poor)|terrible|awful"
    r"|neg(ative)?|(thumbs?.?)?down|impression"
)
_RATING_ADVICE = (
    f"Set {format_option('rating_column')} to the outcome, or to 'none' to make every row a like."
)
_THRESHOLD_ADVICE = f"Correct it, or set {format_option('positive_above')}. {_RATING_ADVICE}"


class _Scale(NamedTuple):
    """Values at or below `highest_dislike` are dislikes, except for `unrated_marker`."""

    highest_dislike: float
    unrated_marker: float = np.nan
    is_conventional: bool = True


_NO_DISLIKES = _Scale(-np.inf)


def find_outcome_column(
    id_columns: IdColumns, options: ReadOptions, settings: BuildSettings
) -> Column | None:
    """Find the column that says whether a row is a like.

    Args:
        id_columns: The ratings, with their user and item columns.
        options: `rating_column`, if it is given.
        settings: `positive_above`, which needs an outcome, and the ground truth.

    Returns:
        The outcome column, or `None` if every row is a like.

    Raises:
        ColumnRoleError: If a column might hold the outcome, and no option or convention says that it does.
    """
    table, user, item = id_columns
    if options.rating_column is not None:
        return get_requested_outcome(table, options)

    def varies_by_pair(column: Column) -> bool:
        return not column.is_determined_by(item.ids.codes) and not column.is_determined_by(user.ids.codes)

    others = table.drop_columns(user, item)
    candidates = others.find_named(names.RATING, names.OUTCOME)
    if len(candidates) > 1:
        candidates = list(filter(varies_by_pair, candidates)) or candidates
        candidates = [
            column for column in candidates if names.matches_name(column.name, names.RATING)
        ] or candidates
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        excluded = others.find_named(names.TIME, names.FREE_TEXT, names.ROW_NUMBER, names.CONTEXT, ".*id")
        possible = [column for column in others.drop_columns(*excluded).columns if _can_hold_outcomes(column)]
        if settings.positive_above is not None and len(possible) == 1 and not possible[0].is_named:
            return possible[0]
        # A column without dislikes gives the same pairs whether or not it is the outcome.
        possible = [column for column in possible if not column.is_named or varies_by_pair(column)]
        candidates = [column for column in possible if _may_have_dislikes(column, settings)]
        if not candidates:
            return possible[0] if len(possible) == 1 and settings.positive_above is None else None
        if len(candidates) == 1 and _is_evident_outcome(candidates[0], settings):
            return candidates[0]
    listed = " or ".join(repr(column.name) for column in candidates[:5])
    problem = f"{listed} looks like a rating or an outcome. {_RATING_ADVICE}"
    raise_role_error(problem, table, rating_column=candidates[0])


def classify_outcomes(column: Column, settings: BuildSettings, log: BuildLog) -> tuple[BoolArray, BoolArray]:
    """Classify each row of an outcome column.

    Args:
        column: The outcome column.
        settings: `positive_above`, which replaces the inferred scale, and the ground truth.
        log: Receives the rule that was applied, with counts.

    Returns:
        A mask of the likes and a mask of the dislikes. A row in neither lacks a rating that it needs.

    Raises:
        ValueError: If a value fits no rule. The message quotes it.
    """
    if _holds_words(column):
        is_known = column.tokens.match_cells(f"|{_LIKE_WORDS}|{_DISLIKE_WORDS}")
        column.reject_cells(
            ~is_known, f"is not a known word for a like or a dislike. Use 1 and 0. {_RATING_ADVICE}"
        )
        is_dislike = column.tokens.match_cells(_DISLIKE_WORDS)
        is_like = column.tokens.match_cells(_LIKE_WORDS)
        rule = "set to a positive word"
    else:
        values = column.require_numbers(f"Correct it. {_RATING_ADVICE}")
        threshold = settings.positive_above
        scale = _infer_scale(column, settings) if threshold is None else _Scale(threshold)
        if scale is _NO_DISLIKES:
            log.chosen.append(f"Every row is an interaction, whatever its {column.name!r} (positive_above)")
            return np.ones(len(column), dtype=bool), np.zeros(len(column), dtype=bool)
        is_dislike = (values <= scale.highest_dislike) & (values != scale.unrated_marker)
        is_like = values > scale.highest_dislike
        rule = f"above {scale.highest_dislike:g}"
        if _has_negative_name(column):
            is_like, is_dislike = is_dislike, is_like
            rule = f"not {rule}"
        elif threshold is None and column.finite_numbers.max() > 1:
            unrated_count = (~is_like & ~is_dislike).sum()
            rule += f" or unrated ({unrated_count:,})" if unrated_count else ""
            is_like = ~is_dislike
    is_missing = ~is_like & ~is_dislike
    location = column.format_location(is_missing.argmax())
    log.record_dropped(is_missing.sum(), "row", f"of {column.source} without a rating, first at {location}")
    log.chosen.append(
        f"{format_count(int(is_like.sum()), 'row')} with {column.name!r} {rule} are interactions, "
        f"and {is_dislike.sum():,} are dislikes (positive_above)"
    )
    return is_like, is_dislike


def _holds_words(column: Column) -> bool:
    return bool(np.isinf(column.numbers).sum() > len(column.finite_numbers))


def _has_negative_name(column: Column) -> bool:
    """Return whether a high value means a dislike, as in `is_skipped` but not in `like_dislike`."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", column.name)).lower()
    is_negative = re.search(r"\b(is|was)?(skip|dislike|hate)", words)
    return bool(is_negative and not re.search(r"\b(like|love|click|play|not?\b)", words))


def _can_hold_outcomes(column: Column) -> bool:
    """Return whether the values are numbers other than times and row numbers, or include outcome words."""
    if column.contains_type(dict, *LIST_TYPES):
        return False
    if _holds_words(column):
        return bool(
            len(column.tokens.values) <= _MAX_OUTCOME_WORDS
            and column.tokens.match_cells(_DISLIKE_WORDS).any()
        )
    numbers = column.finite_numbers
    is_serial = column.is_integer and len(pd.unique(numbers)) == len(column) > _MAX_OUTCOME_WORDS
    return bool(
        len(numbers) > 0 and np.ptp(numbers) > 0 and numbers.min() < _MIN_TIME_VALUE and not is_serial
    )


def _may_have_dislikes(column: Column, settings: BuildSettings) -> bool:
    try:
        return bool(np.isinf(column.numbers).any() or _infer_scale(column, settings) is not _NO_DISLIKES)
    except ValueError:
        return True


def _is_evident_outcome(column: Column, settings: BuildSettings) -> bool:
    """Return whether the only possible outcome column can be used without a conventional name."""
    if _holds_words(column):
        return bool(column.tokens.match_cells(f"|{_LIKE_WORDS}|{_DISLIKE_WORDS}").all())
    if column.is_named:
        return bool(names.matches_name(column.name, names.COUNT) and column.finite_numbers.min() < 0)
    return _infer_scale(column, settings).is_conventional


def _infer_scale(column: Column, settings: BuildSettings) -> _Scale:
    """Infer the scale from all numbers in the column, or raise `ValueError` if they fit none."""
    values = column.finite_numbers
    levels = np.sort(pd.unique(values))
    if len(levels) and levels[-1] <= 0 and not _has_negative_name(column):
        column.reject_cells(
            column.numbers == levels[-1], f"is the highest value, so no row is a like. {_RATING_ADVICE}"
        )
    if set(levels) in ({0}, {0, 1}, {-1, 1}):
        return _Scale(0)
    if _has_negative_name(column) and len(levels):
        column.reject_cells(column.numbers == levels[-1], f"is not 0 or 1. {_THRESHOLD_ADVICE}")
    if len(levels) < 2:
        return _NO_DISLIKES
    sign_scale = _Scale(0) if levels[0] < 0 else _NO_DISLIKES
    if names.matches_name(column.name, names.COUNT):
        return sign_scale

    highest = levels[-1]
    positives = values[values > 0]
    is_rating = names.matches_name(column.name, names.RATING, names.OUTCOME)
    unrated_marker = _find_unrated_marker(values, levels)
    if not settings.low_ratings_are_dislikes:
        return _NO_DISLIKES if unrated_marker == -1 else sign_scale
    _reject_outliers(column, positives)
    if levels[0] <= -highest / 2 or (levels[0] < 0 and highest not in _STAR_MAXIMA):
        return sign_scale

    maximum = next((maximum for maximum in _SCALE_MAXIMA if 0.8 * maximum <= highest <= maximum), None)
    is_stars = is_rating and highest <= 5
    has_long_tail = not is_stars and np.median(values[values != unrated_marker]) < 0.4 * (maximum or highest)
    if has_long_tail and (highest not in (*_STAR_MAXIMA, 100) or levels[0] < 0):
        return sign_scale
    if has_long_tail or maximum is None:
        problem = "could end a rating scale or be a count" if has_long_tail else "ends no known rating scale"
        column.reject_cells(
            column.numbers == highest, f"is the highest value, and {problem}. {_THRESHOLD_ADVICE}"
        )
    assert maximum is not None
    highest_dislike = max([0, *levels[levels < maximum / 2]])
    return _Scale(highest_dislike, unrated_marker, is_conventional=maximum in _STAR_MAXIMA)


def _find_unrated_marker(values: FloatArray, levels: FloatArray) -> float:
    """Return the -1 or 0 that means "seen, not rated" on a star scale, or NaN. Such a 0 outnumbers the 1s."""
    if levels[-1] not in _STAR_MAXIMA or len(levels) < 4 or levels[1] <= 0:
        return np.nan
    is_marker = levels[0] == -1 or (levels[0] == 0 and (values == 0).sum() > 1.2 * (values == 1).sum())
    return float(levels[0]) if is_marker else np.nan


def _reject_outliers(column: Column, positives: FloatArray) -> None:
    """Raise `ValueError` for a few high values, or one code such as 99, among ratings on a star scale."""
    for maximum in _STAR_MAXIMA:
        outside = positives[positives > maximum]
        if not len(outside):
            return
        inside = positives[positives <= maximum]
        if inside.max(initial=0) < 0.8 * maximum:
            continue
        is_code = outside.min() == outside.max() > 2 * maximum
        is_rare = len(outside) <= 0.02 * len(positives)
        is_signed = column.finite_numbers.min() <= -maximum / 2
        if (is_code or is_rare) and (is_signed or np.median(inside) >= 0.4 * maximum):
            problem = f"is off the scale, which ends at {maximum}. {_THRESHOLD_ADVICE}"
            column.reject_cells(np.isfinite(column.numbers) & (column.numbers > maximum), problem)
