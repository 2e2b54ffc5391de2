"""Renders the HTML templates. A page extends `base.html`, and needs no network and no script."""

from pathlib import Path
from typing import Any

import jinja2

from perfrec_bench.report.definitions import format_applied_options
from perfrec_env.files import atomic_write


def render_template(template_name: str, /, **context: Any) -> str:
    """Render a file of `report/templates` with the variables in `context`, all of which are HTML-escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("perfrec_bench.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_options"] = format_applied_options
    return environment.get_template(template_name).render(**context)


def write_text_file(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")
