import pytest


@pytest.fixture(scope="session")
def gpu():
    from kernelyard.builder import build_extension, default_target

    build_extension(default_target())
    return "cuda"


@pytest.fixture
def whole_gpu(gpu):
    """For a test that takes gigabytes, which PyTorch would keep from later tests' jobs."""
    import torch

    torch.cuda.empty_cache()
    yield gpu
    torch.cuda.empty_cache()


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")
