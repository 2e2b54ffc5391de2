import os
from pathlib import Path

import pytest
import torch

from perfrec_env.ops.compilation import require_compiler


@pytest.fixture(scope="session", autouse=True)
def isolated_process(tmp_path_factory):
    """One thread per test process, and a cache that is not the user's."""
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("PERFREC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if "PERFREC_TEST_DATA" not in os.environ:
        pytest.skip("set PERFREC_TEST_DATA to a folder of real data sets")
    return Path(os.environ["PERFREC_TEST_DATA"])


def pytest_runtest_setup(item):
    if item.get_closest_marker("compiles"):
        try:
            require_compiler(torch.device("cpu"))
        except ValueError:
            pytest.skip("needs a C++ compiler")
