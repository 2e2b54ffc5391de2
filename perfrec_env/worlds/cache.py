"""Caches worlds that are built from data on disk, under a digest of their data and settings."""

from contextlib import suppress
from dataclasses import asdict

from perfrec_env.data.cache import compute_digest, get_cache_directory
from perfrec_env.data.dataset import DatasetSpec
from perfrec_env.data.log import print_build_message
from perfrec_env.data.summary import format_notes, format_quality
from perfrec_env.worlds.pipeline import build_world
from perfrec_env.worlds.storage import load_world, save_world
from perfrec_env.worlds.world_data import WorldData

_PIPELINE_VERSION = 10  # Increment it whenever the same input would give a different world.


def load_or_build_world[WorldType: WorldData](
    world_type: type[WorldType], spec: DatasetSpec, print_notes: bool
) -> WorldType:
    """Load a data set's world from the cache, or build and cache it.

    Concurrent builds are safe, since each writes its file atomically.

    Args:
        world_type: The class to create.
        spec: The data set and the build settings.
        print_notes: Whether a build prints what it chose and dropped.

    Returns:
        The world.
    """
    cache_key = compute_digest([_PIPELINE_VERSION, spec.content, asdict(spec.settings)])
    path = get_cache_directory() / "worlds" / f"{cache_key}.world"
    with suppress(OSError, ValueError):  # A missing or corrupt file is rebuilt.
        return load_world(world_type, path)
    world = build_world(world_type, spec.read(), spec.settings)
    if print_notes:
        print_build_message(format_notes(world.provenance))
        print_build_message(f"Built a {world}. Ground-truth accuracy: {format_quality(world.provenance)}.")
    try:
        save_world(world, path)
    except OSError as error:
        print_build_message(f"The world is not cached ({error}). Set PERFREC_CACHE to a writable directory.")
    return world
