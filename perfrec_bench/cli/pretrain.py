"""`perfrec pretrain`."""

import shlex
import time
from collections import deque
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from perfrec_bench.cli.terminal import print_message

_REWARD_WINDOW = 400
"""The progress bar shows the mean reward of this many updates."""


def pretrain(
    out: Annotated[Path, typer.Option(help="The .safetensors file to write.")],
    updates: Annotated[int, typer.Option(min=0, help="The number of gradient steps.")] = 8000,
    initial_weights: Annotated[
        Path | None, typer.Option(help="Weights to continue training. Default: a new policy.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out if it exists.")] = False,
) -> None:
    """Train weights for the agent `pretrained`, on synthetic worlds alone."""
    from perfrec_agents.pretrained.training import pretrain_policy
    from perfrec_agents.pretrained.weights import load_weights, save_weights
    from perfrec_env.files import lock_output_file
    from perfrec_env.progress import show_progress

    start_time = time.process_time()
    initial_policy = None if initial_weights is None else load_weights(initial_weights)
    recent_rewards: deque[float] = deque(maxlen=_REWARD_WINDOW)
    with lock_output_file(out, overwrite), show_progress("Pretraining") as update_progress:

        def report(update_count: int, reward: float) -> None:
            recent_rewards.append(reward)
            update_progress(update_count, updates, f"soft reward {fmean(recent_rewards):.3f}")

        save_weights(pretrain_policy(updates, report, initial_policy), out)
    cpu_seconds = time.process_time() - start_time
    print_message(f"Wrote {out} after {cpu_seconds:.0f} s of CPU. To compare it with the shipped weights:")
    setting = shlex.quote(f"mine.weights={out}")
    print_message(f"  perfrec benchmark --agents pretrained,mine=pretrained --agent-set {setting}")
