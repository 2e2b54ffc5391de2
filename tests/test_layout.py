"""Rules of the source that the import contracts and ruff can't state."""

import annotationlib
import ast
import importlib
import inspect
import re
import typing
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for directory in ("perfrec_env", "agents", "perfrec_bench")
    for path in (ROOT / directory).rglob("*.py")
}
PACKAGE_NAMES = sorted(
    ".".join(Path(name.removeprefix("agents/")).parent.parts)
    for name in SOURCES
    if name.endswith("__init__.py")
)


def test_only_ops_refers_to_the_compiler():
    pattern = r"torch\.(compile|_dynamo|_inductor)"
    directories = {name.rpartition("/")[0] for name, text in SOURCES.items() if re.search(pattern, text)}
    assert directories == {"perfrec_env/ops"}


def test_public_functions_and_classes_have_docstrings():
    undocumented = [
        f"{name}: {node.name}"
        for name, text in SOURCES.items()
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
        and not node.name.startswith("_")
        and not ast.get_docstring(node)
    ]
    assert undocumented == []


def get_documented_names(docstring):
    """Return the names that the sections `Args` and `Attributes` describe."""
    sections = re.findall(r"^(?:Args|Attributes):\n((?: .*\n?)+)", docstring, re.MULTILINE)
    return set(re.findall(r"^    \*{0,2}(\w+):", "\n".join(sections), re.MULTILINE))


def find_missing_documentation(value):
    """Return what the docstring of a function or class lacks: its parameters by name, and `Returns`."""
    if not value.__doc__:
        return ["a docstring"]
    if typing.is_typeddict(value) or typing.is_protocol(value):
        return []  # Neither has a constructor of its own.
    if inspect.isclass(value):
        # A subclass need not repeat the parameters that a base class describes.
        docstring = "\n\n".join(inspect.cleandoc(cls.__doc__ or "") for cls in value.__mro__)
    else:
        docstring = inspect.getdoc(value)
    signature = inspect.signature(value, annotation_format=annotationlib.Format.STRING)
    documented_names = get_documented_names(docstring)
    missing = [name for name in signature.parameters if name not in documented_names]
    returns_value = inspect.isfunction(value) and signature.return_annotation not in ("None", "NoReturn")
    if returns_value and not re.search(r"^(Returns|Yields):", docstring, re.MULTILINE):
        missing.append("Returns")
    return missing


def test_missing_documentation_is_found():
    def add(first, second) -> int:
        """Add two numbers.

        Args:
            first: A number. The other is
                second: which is not described.
        """

    assert find_missing_documentation(add) == ["second", "Returns"]


@pytest.mark.parametrize("package_name", PACKAGE_NAMES)
def test_api_documents_its_parameters_and_results(package_name):
    package = importlib.import_module(package_name)
    missing_by_name = {}
    for name in package.__all__:
        try:
            value = getattr(package, name)
        except ModuleNotFoundError as error:
            if "tianshou" not in str(error):  # The one extra that `test` doesn't include.
                raise
            continue
        if inspect.isclass(value) or inspect.isfunction(value):
            missing_by_name[name] = find_missing_documentation(value)
    assert {name: missing for name, missing in missing_by_name.items() if missing} == {}
