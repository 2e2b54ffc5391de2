"""The stages of a round, and the rules that they follow. `perfrec_env` exports the public names."""

__all__: list[str] = []
