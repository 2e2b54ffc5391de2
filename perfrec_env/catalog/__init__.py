"""The parts of a round on a full catalog: retrieval, consumption, publishing, turnover and metrics.

They keep these entries of `State.memory`, each `[..., n]` unless stated:

- `item_ids`: an item's index at first. A creator who later takes the index gets a new id.
- `item_versions`: the number of publications at each index. 0 is the item of the world's history.
- `item_mask`: true while the creator is active.
- `round_item_mask`: `item_mask` as it was when the last slates were shown.
- `item_attributes`, `[..., n, a]`: the click model's hidden item attributes.
- `item_is_head`: true for the items that are most liked in the history.
- `consumed_items`, `[..., m, C]`: see `Consumption`.
"""

from perfrec_env.catalog.retrieval import attach_catalog

__all__ = ["attach_catalog"]
