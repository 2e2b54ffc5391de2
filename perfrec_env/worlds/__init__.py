"""Worlds: the users, items and ground truth that an episode starts from."""

from perfrec_env.worlds.world import World

__all__ = ["World"]
