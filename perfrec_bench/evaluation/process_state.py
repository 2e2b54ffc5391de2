"""Isolates an episode from the process-wide state that policies read and change."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import numpy as np
import torch


@contextmanager
def isolate_process_state(seed: int) -> Iterator[None]:
    """Run a block on one thread with seeded global generators, and restore the process state afterwards.

    Sums round differently on more threads, and learning amplifies the difference. The working directory and
    PyTorch's gradient mode and default dtype are restored too.

    Args:
        seed: The seed of the global generators of Python, NumPy and PyTorch.

    Yields:
        Nothing.
    """
    with ExitStack() as restore:
        restore.enter_context(chdir(Path.cwd()))
        restore.enter_context(torch.random.fork_rng(devices=[]))
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        restore.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        restore.callback(torch.set_default_dtype, torch.get_default_dtype())
        restore.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
        # Python would reuse cached bytecode after an edit that keeps a file's size and its mtime in seconds.
        sys.dont_write_bytecode = True
        torch.set_num_threads(1)
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)
        yield
