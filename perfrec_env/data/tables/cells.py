"""Convert single cells to text, numbers and lists."""

import ast
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfrec_env.data.dataset import FloatArray

MISSING_MARKERS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"})
DATE = r"(\d{1,4}[-/. ](\d\d?|[a-z]{3,9})[-/. ]|([a-z]{3} )?[a-z]{3,9} \d\d?,? )\d{2,4}([ t:].*)?"
OBJECT = r"\{.*:.*\}"
LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)

_WORD_VALUES = {
    "": np.nan,
    **dict.fromkeys(["true", "yes", "t", "y"], 1),
    **dict.fromkeys(["false", "no", "f", "n", "free"], 0),
}
_THOUSANDS_MARKS = {".": ", '", ",": ". '"}
_NUMBER_PATTERNS = {
    decimal: re.compile(
        rf"[+-]?(?=[{decimal}]?\d)(\d*|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+)([{decimal}]\d*)?(e[+-]?\d+)?"
    )
    for decimal, thousands in _THOUSANDS_MARKS.items()
}
_AMOUNT = re.compile(
    r"(?P<currency>[$€£¥₹]?) ?(?P<number>-?[\d.,]*\d) ?(?P<unit>[$€£¥%+]|[a-z]{1,8}|(/|out of )\d+( stars)?|)"
)
_SAVETXT_NUMBER = re.compile(r"\d\.\d{18}e\+\d\d")


def normalize_text(value: object) -> str:
    """Return a cell as text that does not depend on how it was typed or stored."""
    if isinstance(value, str) and _SAVETXT_NUMBER.fullmatch(value):
        value = float(value)
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value) if abs(float(value)) < 2**53 else f"{value:e}"
    elif isinstance(value, bytes | bytearray):
        value = value.decode() if re.fullmatch(rb"[!-~]*", value) else value.hex()
    text = str(value)
    if not text.isascii():
        text = unicodedata.normalize("NFC", " ".join(text.split()))
    return text.strip()


def normalize_token(text: str) -> str:
    """Return a tag or number in lower case with single spaces, or `""` if it marks a missing value."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    token = " ".join(text.casefold().split()).rstrip(".")
    return "" if token in MISSING_MARKERS else token


def is_number(text: str) -> bool:
    """Return whether `text` is a number with either decimal mark."""
    return any(pattern.fullmatch(text.lower()) for pattern in _NUMBER_PATTERNS.values())


def get_id_sort_key(text: str) -> str:
    """Return a key that sorts integers by value, and then all other ids as text."""
    digits = text.lstrip("0")
    return f"\0{len(digits):04}{digits}{len(text):04}" if text.isdecimal() else text


def parse_numbers(tokens: Sequence[str], decimal: str) -> FloatArray:
    """Parse the distinct tokens of a column as numbers.

    Args:
        tokens: Results of `normalize_token`. They may have a unit (`$12.99`, `90 min`) if all but `0` have
            the same one.
        decimal: The decimal mark.

    Returns:
        One value for each token: 1 and 0 for true and false, NaN if it is missing, inf if it is no number.
    """
    amounts = {token: match for token in tokens if token != "0" and (match := _AMOUNT.fullmatch(token))}
    units = {(amount["currency"], amount["unit"].rstrip("s")) for amount in amounts.values()}
    if len(units) == 1:
        tokens = [amounts[token]["number"] if token in amounts else token for token in tokens]
    translation = str.maketrans({decimal: "."} | dict.fromkeys(_THOUSANDS_MARKS[decimal], ""))
    pattern = _NUMBER_PATTERNS[decimal]
    numbers = [
        float(token.translate(translation)) if pattern.fullmatch(token) else _WORD_VALUES.get(token, np.inf)
        for token in tokens
    ]
    return np.array(numbers, dtype=np.float64)


def flatten_cell(cell: Any) -> Any:
    """Return the scalars in a cell that holds nested lists, named objects, or tags with their counts."""
    if isinstance(cell, np.ndarray) and cell.dtype != object:
        return cell.ravel()
    if isinstance(cell, dict):
        if "name" in cell:
            return [cell["name"]]
        ids = [value for key, value in cell.items() if re.fullmatch(r".*[iI]d", str(key))]
        return ids[:1] or [tag for tag, count in cell.items() if count]
    if isinstance(cell, LIST_TYPES):
        return [scalar for element in cell for scalar in flatten_cell(element)]
    return [] if pd.isna(cell) else [cell]


def split_cell(text: str, separator: str | None) -> Any:
    """Return the elements of a list that is written with `separator`, or in brackets."""
    if text.casefold() in MISSING_MARKERS:
        return []
    if text[0] + text[-1] in ("[]", "{}"):
        # NumPy prints arrays without commas, and Python would concatenate their strings.
        if not re.search(r"""['"]\s+['"]""", text):
            try:
                return flatten_cell(ast.literal_eval(text))
            except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
                pass
        text = text[1:-1]
        if quoted := re.findall(r"""(?:^|[\s,])(?:"([^"]*)"|'([^']*)')""", text):
            return [double_quoted or single_quoted for double_quoted, single_quoted in quoted]
    elements = [text] if separator is None else text.split(separator.strip() or None)
    return [element.strip() for element in elements if element.strip()]


def find_list_separator(values: Sequence[str]) -> str | None:
    """Return the character that separates list elements in a column's distinct `values`, if any."""
    if not all(re.fullmatch(r"[\d,]*|\[.*\]", value) for value in values):
        # The commas of `20,000 - 50,000` are thousands marks.
        values = [re.sub(r"\b\d{1,3}(,\d{3})+\b", "0", value) for value in values]
    counts = {separator: sum(separator in value for value in values) for separator in "|;,"}
    if any(counts.values()):
        return "|" if counts["|"] else max(counts, key=counts.__getitem__)
    # A space separates numbers and codes. A space or a slash separates words that also occur alone.
    for separator in " /":
        split_values = [value.strip("[]").split(separator) for value in values if separator in value]
        elements = {element for split_value in split_values for element in split_value if element}
        are_codes = separator == " " and all(re.search(r"\d", element) for element in elements)
        occur_alone = len(elements.intersection(values)) > max(0.7 * len(elements), 2)
        if elements and (are_codes or occur_alone):
            return separator
    return None
