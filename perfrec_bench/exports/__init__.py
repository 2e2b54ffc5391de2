"""Writes episodes to files for other tools: CSV tables and Minari data sets."""

from typing import TYPE_CHECKING

from perfrec_bench.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from perfrec_bench.exports.minari_dataset import record_dataset
    from perfrec_bench.exports.recording import record

__all__ = ["record", "record_dataset"]

__getattr__ = create_lazy_getattr(__name__, {"minari_dataset": ["record_dataset"], "recording": ["record"]})
