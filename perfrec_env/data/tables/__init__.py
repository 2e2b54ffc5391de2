"""Read a file, a DataFrame or a sparse matrix into a table of columns, without assigning roles to them."""

from perfrec_env.data.tables.columns import Column, Table
from perfrec_env.data.tables.options import ReadOptions
from perfrec_env.data.tables.reading import read_table
from perfrec_env.data.tables.sources import resolve_source

__all__ = ["Column", "ReadOptions", "Table", "read_table", "resolve_source"]
