"""Experiments on other papers' creator models: checks of known results, item paths and agent comparisons."""

__all__: list[str] = []  # Internal. `perfrec paper` runs these experiments.
