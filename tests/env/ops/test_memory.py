import platform

import psutil
import pytest
import torch

from perfrec_env.ops.memory import retain_freed_memory

BLOCK_BYTES = 2**28


class Owner:
    pass


def get_resident_bytes():
    return psutil.Process().memory_info().rss


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_retained_until_the_last_owner_is_deleted():
    owners = [Owner(), Owner()]
    for index in range(2):
        retain_freed_memory(owners[index], BLOCK_BYTES)
    block = torch.ones(BLOCK_BYTES, dtype=torch.uint8)
    peak_bytes = get_resident_bytes()
    del block
    owners.pop()
    assert get_resident_bytes() > peak_bytes - BLOCK_BYTES / 2
    owners.pop()
    assert get_resident_bytes() < peak_bytes - BLOCK_BYTES / 2
