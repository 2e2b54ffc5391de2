"""The benchmarks of `perfrec speed`. They time the public API, beside peers where those are available."""

from perfrec_bench.speed.groups import DEFAULT_GROUPS, GROUP_NAMES, SpeedSettings, get_measurements

__all__ = ["DEFAULT_GROUPS", "GROUP_NAMES", "SpeedSettings", "get_measurements"]
