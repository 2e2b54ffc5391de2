"""The software versions that results depend on."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

import perfrec_agents
import perfrec_env
from perfrec_bench.plans.descriptions import compute_short_hash

_LIBRARIES = ("perfrec", "torch", "numpy", "gymnasium")


@cache
def get_versions() -> dict[str, str]:
    """Return the libraries' versions, and a source hash that distinguishes checkouts of one version."""
    sources = []
    for package in (perfrec_env, perfrec_agents):
        directory = Path(package.__path__[0])
        paths = [*directory.rglob("*.py"), *directory.rglob("*.safetensors")]
        for path in sorted(paths, key=Path.as_posix):
            # The code that reads data affects results only through the world's fingerprint.
            if path.relative_to(directory).parts[0] == "data":
                continue
            is_text = path.suffix == ".py"  # Read as text, so that line endings do not count.
            sources.append(path.read_text("utf-8") if is_text else compute_short_hash(path.read_bytes()))
    versions = {name: version(name).partition("+")[0] for name in _LIBRARIES}
    return versions | {"env and agents source": compute_short_hash(sources)}
