"""The Gymnasium classes, spaces, wrappers and ids. `perfrec_env` exports the env classes."""

__all__: list[str] = []
