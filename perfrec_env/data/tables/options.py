"""The options that control how tables are read."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from perfrec_env import checks
from perfrec_env.data.settings import format_option

FEATURE_KINDS = ("number", "flag", "category", "tags", "embedding")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """How to read the tables. A column is given by its name or by its number, counted from 1.

    Attributes:
        user_column: The column of the ratings that holds the user ids.
        item_column: The column of the ratings that holds the item ids.
        rating_column: The column of the ratings that holds the outcome. `"none"` makes every row a like.
        item_id_column: The column of the item table that holds the ids.
        features: The only item columns to use. Names here, in `ignore` and in `kinds` may have wildcards.
        ignore: Item columns to leave out.
        kinds: One of `FEATURE_KINDS` for each of some item columns.
        encoding: The encoding of text files.
        delimiter: The text between the cells of delimited files, or `"tab"` or `"space"`.
        decimal: `"."` or `","`, for columns in which `1,234` or `1.234` could be read either way.
    """

    user_column: str | int | None = None
    item_column: str | int | None = None
    rating_column: str | int | None = None
    item_id_column: str | int | None = None
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    kinds: Mapping[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        for name in ("features", "ignore"):
            value = getattr(self, name)
            if isinstance(value, Mapping) or not isinstance(self.kinds, Mapping):
                raise ValueError(f"{name} takes a list of columns, and kinds a dict: {{'year': 'number'}}.")
            object.__setattr__(self, name, [value] if isinstance(value, str) else list(map(str, value)))
        for kind in self.kinds.values():
            checks.validate_choice("feature kind", kind, (*FEATURE_KINDS, "auto"))
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"{format_option('decimal')} must be '.' or ',', not {self.decimal!r}.")
        if self.delimiter is not None:
            if not isinstance(self.delimiter, str) or self.delimiter in ("", '"', "\n", "\r"):
                raise ValueError(
                    f"{format_option('delimiter')} cannot be {self.delimiter!r}. Try ';' or 'tab'."
                )
            object.__setattr__(self, "delimiter", _DELIMITER_NAMES.get(self.delimiter, self.delimiter))
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"Unknown encoding {self.encoding!r}. Try utf-8, cp1252 or utf-16.") from None

    @property
    def role_columns(self) -> list[str]:
        """The names and numbers of the columns that have been given a role."""
        columns = (self.user_column, self.item_column, self.rating_column, self.item_id_column)
        return [str(column) for column in columns if column is not None]
