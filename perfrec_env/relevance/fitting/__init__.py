"""Fits item features, preferences, the ground truth, the judge and the click model to interactions."""

__all__: list[str] = []  # Internal. The `World` builders use this package.
