"""Renders tables as Markdown and LaTeX, with user-supplied names escaped."""

import re
from collections.abc import Sequence

from perfrec_bench.report.tables import MISSING_VALUE, Cell, ReportTable

# An underscore inside a word is not emphasis, so it needs no escape.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # At the start of a row, these would be parsed as arguments of the preceding `\\`.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "†": r"$\dagger$",
        "·": r"$\cdot$",
        "×": r"$\times$",
        "↓": r"$\downarrow$",
        "α": r"$\alpha$",
        "λ": r"$\lambda$",
    }
)
_NUMERIC_TEXT = re.compile(r"\[?[-+\d., ]+\]?")


def render_markdown(tables: Sequence[ReportTable], notes: Sequence[str]) -> str:
    """Render `tables` as Markdown, each under its title, followed by a paragraph with `notes`."""
    lines = []
    for table in tables:
        lines.append(f"### {_escape_markdown(table.title)}")
        lines.append("")
        lines.append(_join_markdown_cells(list(map(_escape_markdown, [table.row_header, *table.columns]))))
        lines.append("|---|" + "---:|" * len(table.columns))
        for row in table.rows:
            cells = map(_format_markdown_cell, row.cells)
            lines.append(_join_markdown_cells([_escape_markdown(row.label), *cells]))
        lines.append("")
    return "\n".join([*lines, _escape_markdown(" ".join(notes)), ""])


def render_latex(tables: Sequence[ReportTable], notes: Sequence[str]) -> str:
    """Render `tables` as LaTeX floats, each with its title and `notes` as the caption."""
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for table in tables:
        caption = _escape_latex(" ".join([f"{table.title}.", *notes]))
        lines += [
            r"\begin{table}",
            r"\centering\small",
            "% A table that is wider than the line is scaled down.",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *_render_tabular(table),
            "}",
            rf"\caption{{{caption}}}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)


def _render_tabular(table: ReportTable) -> list[str]:
    lines = [
        rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
        r"\toprule",
        _join_latex_cells(list(map(_escape_latex, [table.row_header, *table.columns]))),
        r"\midrule",
    ]
    for row in table.rows:
        values = [_format_latex_value(cell.value, cell.is_best) for cell in row.cells]
        lines.append(_join_latex_cells([_escape_latex(row.label), *values]))
        if any(cell.detail for cell in row.cells):
            # Intervals get their own line, which keeps the table narrow.
            details = [_format_latex_detail(cell.detail) for cell in row.cells]
            lines.append(_join_latex_cells(["", *details]))
    return [*lines, r"\bottomrule", r"\end{tabular}%"]


def _format_latex_value(text: str, bold: bool = False) -> str:
    if text == MISSING_VALUE:
        return "--"
    if _NUMERIC_TEXT.fullmatch(text):
        return rf"\textbf{{\boldmath${text}$}}" if bold else f"${text}$"
    return rf"\textbf{{{_escape_latex(text)}}}" if bold else _escape_latex(text)


def _format_latex_detail(text: str) -> str:
    return rf"{{\scriptsize {_format_latex_value(text)}}}" if text else ""


def _join_latex_cells(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_ESCAPES)


def _format_markdown_cell(cell: Cell) -> str:
    value = _escape_markdown(cell.value)
    detail = cell.detail if _NUMERIC_TEXT.fullmatch(cell.detail) else _escape_markdown(cell.detail)
    return str(Cell(f"**{value}**" if cell.is_best else value, detail))


def _join_markdown_cells(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))
