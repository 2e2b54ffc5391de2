"""Console output of the commands. Markup is disabled, so user-supplied names are printed as they are."""

import rich.table
from rich import box
from rich.console import Console

from perfrec_bench.report.tables import ReportTable

_LOG_WIDTH = 200
_MIN_NAME_WIDTH = 10


def create_console(stderr: bool = False) -> Console:
    """Create a console without markup, on standard output or, with `stderr`, on standard error."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    return console


def print_message(text: str) -> None:
    """Print `text` to standard output."""
    create_console().print(text, soft_wrap=True)


def print_error(text: str) -> None:
    """Print `text` in red to standard error."""
    create_console(stderr=True).print(text, style="red", soft_wrap=True)


def print_table(table: ReportTable) -> None:
    """Print `table` under its title. If it is too wide, each cell's detail goes below its value."""
    console = create_console()
    name_width = max(len(row.label) for row in table.rows)
    column_widths = [
        2 + max(len(header), *(len(str(row.cells[index])) for row in table.rows))
        for index, header in enumerate(table.columns)
    ]
    separator = " " if name_width + sum(column_widths) <= console.width else "\n"
    output = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    output.add_column(table.row_header, overflow="fold", min_width=min(name_width, _MIN_NAME_WIDTH))
    for header in table.columns:
        output.add_column(header, justify="right", overflow="fold")
    for row in table.rows:
        cells = [f" {cell.value}{separator}{cell.detail.replace(', ', ',')}".rstrip() for cell in row.cells]
        output.add_row(row.label, *cells, style="bold" if row.highlighted else None)
    console.print(f"\n{table.title}", style="bold")
    console.print(output)
