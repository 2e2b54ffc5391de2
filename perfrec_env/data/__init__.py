"""Read interactions and item features, and build the arrays of a world from them.

Use this package through `World.from_ratings`, `World.from_movielens` and `World.from_yelp`.
"""

from perfrec_env.data.settings import BuildSettings

__all__ = ["BuildSettings"]
