import pytest
import torch

from kernelyard.builder.extension import CSRC_DIR
from tests.wave64.library import build
from tests.wave64.targets import TARGETS


@pytest.fixture(scope="session")
def gpus(tmp_path_factory):
    return build(CSRC_DIR, tuple(TARGETS), tmp_path_factory.mktemp("wave64"))


@pytest.fixture(params=TARGETS)
def gpu(request, gpus):
    return gpus[request.param]


@pytest.fixture(autouse=True)
def one_torch_thread():
    """The references are small, and idle OpenMP threads spin while the interpreter works."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
