import numpy as np
import pytest
import torch

from perfrec_env.ops import draws

KEYS = draws.create_episode_keys([0, 1])
STREAM = draws.stream("test")


def test_bits_match_published_splitmix64_outputs_from_state_zero():
    words = draws.sample_bits(torch.tensor(0), 0, (3,)).numpy().view(np.uint64)
    assert words.tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_round_as_integer_and_as_tensor_give_the_same_samples():
    expected = draws.sample_bits(KEYS, STREAM, (4,), 7)
    assert torch.equal(draws.sample_bits(KEYS, STREAM, (4,), torch.tensor([7, 7])), expected)


@pytest.mark.parametrize("sample", [draws.sample_bits, draws.sample_uniform, draws.sample_normal])
def test_samples_do_not_depend_on_blocks_or_on_tracing(sample, run_traced):
    shape = (draws.get_block_size(KEYS) + 5,)
    expected = sample(KEYS, STREAM, shape, 3)
    assert torch.equal(sample(KEYS[1], STREAM, (10,), 3), expected[1, :10])
    torch.testing.assert_close(run_traced(sample, KEYS, STREAM, shape, 3), expected)
