"""Plans: the scenarios, entries and seeds of a benchmark."""

from perfrec_bench.plans.plan import FIRST_EVALUATION_SEED, Entry, Plan, Scenario
from perfrec_bench.plans.suites import suite
from perfrec_bench.plans.sweeps import read_sweep
from perfrec_env.envs.registry import DEFAULT_ENV

__all__ = ["DEFAULT_ENV", "FIRST_EVALUATION_SEED", "Entry", "Plan", "Scenario", "read_sweep", "suite"]
