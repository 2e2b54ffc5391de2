"""The output directory of `perfrec train`: its runs, their resumption, and their learning curves."""

from perfrec_bench.training.runs import SETTINGS_FILE, TrainingConfig, train_missing_runs

__all__ = ["SETTINGS_FILE", "TrainingConfig", "train_missing_runs"]
