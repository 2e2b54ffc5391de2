"""Random numbers as a pure function of seed, episode, round, stream and index.

The generator is SplitMix64 (Steele, Lea & Flood 2014) in counter mode: output `i` for a key is
`mix_bits(key + i·γ)`. Samples therefore don't depend on the batch, the chunking or the device, and sampling
from one stream never changes another.

Example:
    MY_NOISE = draws.stream("my noise")
    noise = draws.sample_normal(state.key, MY_NOISE, (n_items, n_features), state.round)
"""

import hashlib
import math
from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from perfrec_env.ops import inductor
from perfrec_env.ops.chunking import get_chunk_size


def _wrap_to_int64(value: int) -> int:
    """Return the signed 64-bit integer that equals `value` modulo 2⁶⁴."""
    return (value + 2**63) % 2**64 - 2**63


_GAMMA = _wrap_to_int64(0x9E3779B97F4A7C15)
_MIX_STEPS = (
    (30, _wrap_to_int64(0xBF58476D1CE4E5B9)),
    (27, _wrap_to_int64(0x94D049BB133111EB)),
    (31, None),
)
"""The shift and the multiplier of each step of SplitMix64's finalizer."""
_CPU_BLOCK_SIZE = 2**16

# A counter holds the index in its low 36 bits, then 6 bits for a built-in stream, then the round.
STREAM_STRIDE = 2**36
_ROUND_STRIDE = 2**42

NORMAL_BOUND = 5.5
"""An upper bound on the magnitude of `sample_normal`'s results."""


def stream(name: str) -> int:
    """Return the stream id for `name`: a 64-bit hash, so streams with different names are independent."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest())


def advance_key(key: Tensor, stream_id: int) -> Tensor:
    """Return the key whose stream 0 is stream `stream_id` of `key`."""
    return key + _wrap_to_int64(stream_id * _GAMMA)


def mix_bits[Words: (Tensor, npt.NDArray[np.int64])](words: Words) -> Words:
    """Apply SplitMix64's finalizer to the int64 `words` in place, and return them."""
    if isinstance(words, Tensor) and words.is_cpu and not torch.compiler.is_compiling():
        mix_bits(words.numpy())  # NumPy's int64 loops are twice as fast as PyTorch's.
        return words
    for shift, multiplier in _MIX_STEPS:
        words ^= _shift_right_logical(words, shift)
        if multiplier is not None:
            words *= multiplier
    return words


def _shift_right_logical[Words: (Tensor, npt.NDArray[np.int64])](words: Words, shift: int) -> Words:
    """Shift int64 `words` right, filling with zeros. PyTorch has no shift for uint64."""
    if isinstance(words, np.ndarray):
        return (words.view(np.uint64) >> shift).view(np.int64)
    return (words >> shift) & ((1 << (64 - shift)) - 1)


def get_block_size(key: Tensor) -> int:
    """Return how many 64-bit words to generate at once on `key`'s device. On a CPU they fit the L2 cache."""
    return _CPU_BLOCK_SIZE if key.is_cpu else get_chunk_size(key)


def create_episode_keys(seeds: Sequence[int] | npt.NDArray[np.uint64], episodes: npt.ArrayLike = 0) -> Tensor:
    """Create the random key of an episode for each seed.

    Args:
        seeds: Non-negative integers, taken modulo 2⁶⁴.
        episodes: The number of resets since each seed was set: one integer, or one for each seed.

    Returns:
        int64 keys `[len(seeds)]` on the CPU.
    """
    if not isinstance(seeds, np.ndarray):
        seeds = np.array([int(seed) % 2**64 for seed in seeds], np.uint64)
    seed_keys = mix_bits(seeds.astype(np.int64) + _GAMMA)
    counters = np.atleast_1d(np.asarray(episodes, dtype=np.int64)) + 1
    return torch.from_numpy(mix_bits(seed_keys + counters * _GAMMA))


def _sample_in_blocks(
    convert: Callable[[Tensor], Tensor],
    key: Tensor,
    stream_id: int,
    shape: Sequence[int],
    round_index: Tensor | int,
) -> Tensor:
    """Generate random words `[*key.shape, *shape]` in blocks, and apply `convert` to each block."""
    if isinstance(round_index, Tensor):
        start = advance_key(key, stream_id) + round_index * _wrap_to_int64(_ROUND_STRIDE * _GAMMA)
    else:
        start = advance_key(key, stream_id + round_index * _ROUND_STRIDE)
    batch_shape = start.shape
    start = start[..., None]

    def sample_block(first_index: int, end_index: int) -> Tensor:
        counters = torch.arange(first_index + 1, end_index + 1, device=key.device)
        if torch.compiler.is_compiling():
            counters = inductor.disable_vectorization(inductor.disable_index_folding(counters, start))
        return convert(mix_bits(start + counters * _GAMMA))

    sample_count = math.prod(shape)
    block_size = max(1, get_block_size(key) // start.numel())
    if sample_count <= block_size or torch.compiler.is_compiling():
        return sample_block(0, sample_count).reshape(*batch_shape, *shape)
    samples = sample_block(0, 0).new_empty(*batch_shape, sample_count)
    for first_index in range(0, sample_count, block_size):
        end_index = min(first_index + block_size, sample_count)
        samples[..., first_index:end_index] = sample_block(first_index, end_index)
    return samples.reshape(*batch_shape, *shape)


def _convert_to_signed_uniform(words: Tensor) -> Tensor:
    """Map the top 25 bits of each word to an odd multiple of 2⁻²⁴, which float32 represents exactly."""
    if words.is_cpu and not torch.compiler.is_compiling():
        # NumPy vectorizes int64 shifts and conversions, and PyTorch does not.
        odd_integers = torch.from_numpy(((words.numpy() >> 39) | 1).astype(np.float32))
    else:
        odd_integers = ((words >> 39) | 1).float()
    return odd_integers * 2.0**-24


def sample_bits(key: Tensor, stream_id: int, shape: Sequence[int], round_index: Tensor | int = 0) -> Tensor:
    """Sample random 64-bit words.

    Args:
        key: The episode's key, int64 `[...]`, such as `state.key`.
        stream_id: The stream, from `stream`.
        shape: The shape of the samples for each key.
        round_index: The round: an integer, or int64 `[...]` such as `state.round`.

    Returns:
        int64 `[..., *shape]`.
    """
    return _sample_in_blocks(lambda words: words, key, stream_id, shape, round_index)


def sample_signed_uniform(
    key: Tensor, stream_id: int, shape: Sequence[int], round_index: Tensor | int = 0
) -> Tensor:
    """Sample uniformly from the open interval (−1, 1).

    Args:
        key: The episode's key, int64 `[...]`.
        stream_id: The stream, from `stream`.
        shape: The shape of the samples for each key.
        round_index: The round: an integer, or int64 `[...]`.

    Returns:
        float32 `[..., *shape]`.
    """
    return _sample_in_blocks(_convert_to_signed_uniform, key, stream_id, shape, round_index)


def sample_uniform(
    key: Tensor, stream_id: int, shape: Sequence[int], round_index: Tensor | int = 0
) -> Tensor:
    """Sample uniformly from the open interval (0, 1).

    Args:
        key: The episode's key, int64 `[...]`.
        stream_id: The stream, from `stream`.
        shape: The shape of the samples for each key.
        round_index: The round: an integer, or int64 `[...]`.

    Returns:
        float32 `[..., *shape]`.
    """
    return sample_signed_uniform(key, stream_id, shape, round_index).abs_()


def sample_normal(key: Tensor, stream_id: int, shape: Sequence[int], round_index: Tensor | int = 0) -> Tensor:
    """Sample from the standard normal distribution, by its inverse CDF.

    Args:
        key: The episode's key, int64 `[...]`.
        stream_id: The stream, from `stream`.
        shape: The shape of the samples for each key.
        round_index: The round: an integer, or int64 `[...]`.

    Returns:
        float32 `[..., *shape]`, with magnitudes below `NORMAL_BOUND`.
    """

    def convert_to_normal(words: Tensor) -> Tensor:
        return inductor.erfinv(_convert_to_signed_uniform(words)) * math.sqrt(2)

    return _sample_in_blocks(convert_to_normal, key, stream_id, shape, round_index)


def sample_indices(
    key: Tensor, stream_id: int, count: int, shape: Sequence[int], round_index: Tensor | int = 0
) -> Tensor:
    """Sample integers uniformly from 0 to `count − 1`.

    Args:
        key: The episode's key, int64 `[...]`.
        stream_id: The stream, from `stream`.
        count: The number of possible values.
        shape: The shape of the samples for each key.
        round_index: The round: an integer, or int64 `[...]`.

    Returns:
        int64 `[..., *shape]`.
    """
    return _sample_in_blocks(lambda words: (words & (2**63 - 1)) % count, key, stream_id, shape, round_index)


def sample_categorical(key: Tensor, stream_id: int, weights: Tensor) -> Tensor:
    """Sample one column index for each row of `weights`, with probability proportional to its weight.

    Args:
        key: The episode's key, int64 `[...]`.
        stream_id: The stream, from `stream`.
        weights: Non-negative `[..., rows, K]`.

    Returns:
        int64 `[..., rows, 1]`.
    """
    cumulative_weights = weights.cumsum(-1)
    thresholds = cumulative_weights[..., -1:] * sample_uniform(key, stream_id, (weights.shape[-2], 1))
    return (cumulative_weights < thresholds).sum(-1, keepdim=True)
