import pytest
import torch


@pytest.fixture
def run_traced():
    """Call a function under Dynamo, which takes the branches of compiled code but needs no C++ compiler."""

    def call_traced(function, *arguments):
        torch._dynamo.reset()
        return torch.compile(function, backend="eager", fullgraph=True)(*arguments)

    return call_traced


@pytest.fixture(params=["eager", "traced"])
def run_in_mode(request, run_traced):
    if request.param == "traced":
        return run_traced
    return lambda function, *arguments: function(*arguments)
