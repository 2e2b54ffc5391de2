"""Sphinx configuration. Build the site from the repository root:

    sphinx-build --fail-on-warning --conf-dir docs . site

The source directory is the repository root, so the pages' relative links are the same on the site as in plain
Markdown. The pages hold no Sphinx markup: `expand_page` adds the navigation and the generated reference.
"""

import annotationlib
import importlib
import inspect
import re
import tomllib
import typing
from functools import cached_property
from pathlib import Path

import typer
from sphinx.ext.autodoc.mock import mock
from sphinx.ext.napoleon import Config, GoogleDocstring
from typer.cli import get_docs_for_click

from perfrec_bench.cli import app as command_line_app

project = "perfrec"
copyright = "the perfrec contributors"
release = tomllib.loads(Path("../pyproject.toml").read_text("utf-8"))["project"]["version"]

extensions = ["myst_parser"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "examples/README.md"]
exclude_patterns = [".*", "site", "tests"]
myst_heading_anchors = 4
myst_enable_extensions = ["fieldlist"]
smartquotes = False  # It would turn the -- of a flag into a dash.
add_module_names = False
maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"perfrec {release}"
html_copy_source = False
html_show_copyright = False

OPTIONAL_MODULES = ["stable_baselines3", "tianshou", "torchrl"]
DOCSTRING_CONFIG = Config(napoleon_use_ivar=True, napoleon_use_rtype=False)


def format_signature(value):
    """Return the parameters of a function or class, without type annotations and `self`."""
    if typing.is_typeddict(value) or typing.is_protocol(value):
        return ""
    signature = inspect.signature(value, annotation_format=annotationlib.Format.STRING)
    parameters = []
    for parameter in signature.parameters.values():
        if parameter.name not in ("self", "cls"):
            parameters.append(parameter.replace(annotation=inspect.Parameter.empty))
    text = str(inspect.Signature(parameters))
    return re.sub(r"<function (\S+) at \w+>", r"\1", text)


def format_directive(object_type, signature, value, depth, members=""):
    """Return a MyST directive with the docstring of `value`. An outer directive needs a longer fence."""
    fence = "`" * (5 - depth)
    # A heading would end the directive, so it becomes bold text.
    text = re.sub(r"^## (.+)", r"**\1**", inspect.getdoc(value) or "", flags=re.MULTILINE)
    docstring = GoogleDocstring(text, DOCSTRING_CONFIG)
    return f"{fence}{{py:{object_type}}} {signature}\n\n{docstring}\n\n{members}\n{fence}\n"


def format_members(cls):
    """Return directives for the documented public methods and properties that perfrec defines for `cls`."""
    directives = []
    for member in inspect.classify_class_attrs(cls):
        is_public = member.name == "__call__" or not member.name.startswith("_")
        if not is_public or not member.defining_class.__module__.startswith("perfrec"):
            continue
        value = getattr(cls, member.name, None)
        if not inspect.getdoc(value):
            continue
        if isinstance(value, property | cached_property):
            directives.append(format_directive("property", member.name, value, depth=1))
        elif member.kind != "data" and callable(value):
            object_type = member.kind.replace(" ", "")
            directives.append(format_directive(object_type, member.name + format_signature(value), value, 1))
    return "\n".join(directives)


def format_api(package_name):
    """Return the reference of the classes and functions in a package's `__all__`."""
    package = importlib.import_module(package_name)
    directives = [f"```{{py:currentmodule}} {package_name}\n```\n"]
    for name in package.__all__:
        value = getattr(package, name)
        if inspect.isclass(value):
            signature = name + format_signature(value)
            directives.append(format_directive("class", signature, value, 0, format_members(value)))
        elif inspect.isfunction(value):
            directives.append(format_directive("function", name + format_signature(value), value, 0))
    return "\n".join(directives)


def format_commands():
    """Return the help of every command, as Markdown sections."""
    command = typer.main.get_command(command_line_app)
    text = get_docs_for_click(obj=command, ctx=typer.Context(command), name="perfrec")
    return text[text.index("\n## ") :]


def format_navigation(index_page):
    """Return a hidden toctree for each section of the index, with the pages in its table's first column."""
    toctrees = []
    for section in index_page.split("\n## ")[1:]:
        caption = section.partition("\n")[0]
        links = re.findall(r"^\| \[(.+?)\]\((.+?)\.md\)", section, re.MULTILINE)
        entries = "\n".join(f"{title} <{path}>" for title, path in links)
        toctrees.append(f"```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n")
    return "\n".join(toctrees)


def expand_page(app, page_name, source):
    """Replace `<!-- api: PACKAGE -->` and `<!-- commands -->`, and add the navigation to the index."""
    with mock(OPTIONAL_MODULES):
        text = re.sub(r"<!-- api: (\S+) -->", lambda match: format_api(match[1]), source[0])
    text = re.sub(r"<!-- commands -->", lambda match: format_commands(), text)
    if page_name == root_doc:
        text += "\n" + format_navigation(text)
    source[0] = text


def write_redirect(app, exception):
    """Make the site's root open the index page."""
    redirect = f'<!doctype html><meta http-equiv="refresh" content="0; url={root_doc}.html">\n'
    Path(app.outdir, "index.html").write_text(redirect, "utf-8")


def setup(app):
    app.connect("source-read", expand_page)
    app.connect("build-finished", write_redirect)
