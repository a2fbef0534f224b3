import pytest
import torch

from kernelyard.suites.flags import FLAGS, Flags

matmul = torch.backends.cuda.matmul
CHANGES = {
    "old precision": lambda: torch.set_float32_matmul_precision("medium"),
    "old switch": lambda: setattr(matmul, "allow_tf32", True),
    "new switch": lambda: setattr(matmul, "fp32_precision", "tf32"),
    "every backend": lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    "convolutions": lambda: setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee"),
    "cudnn": lambda: setattr(torch.backends.cudnn, "allow_tf32", False),
    "reductions": lambda: setattr(matmul, "allow_bf16_reduced_precision_reduction", False),
    "attention": lambda: torch.backends.cuda.enable_flash_sdp(False),
    "dtype": lambda: torch.set_default_dtype(torch.float64),
    "device": lambda: torch.set_default_device("meta"),
    "autocast": lambda: torch.set_autocast_enabled("cpu", True),
    "autocast's dtype": lambda: torch.set_autocast_dtype("cuda", torch.bfloat16),
    "fast path": lambda: torch.backends.mha.set_fastpath_enabled(False),
    "anomalies": lambda: torch.autograd.set_detect_anomaly(True),
    "einsum": lambda: setattr(torch.backends.opt_einsum, "enabled", not torch.backends.opt_einsum.enabled),
    "denormals": lambda: torch.set_flush_denormal(True),
}


def every_flag():
    return {name: FLAGS._get(name) for name in FLAGS.accessors}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_undone_for_others_and_redone_for_its_owner(change):
    flags, before = Flags(), every_flag()
    with flags.of("a"):
        CHANGES[change]()
        changed = every_flag()
        with flags.of("reference"):
            assert every_flag() == before
        assert every_flag() == changed != before
    assert every_flag() == before
    with flags.of("a"):
        assert every_flag() == changed


@pytest.mark.slow
def test_a_compilers_options_are_its_owners_too():
    from torch._inductor import config

    flags = Flags()
    with flags.of("a"):
        config.max_autotune, torch._dynamo.config.recompile_limit = True, 1
    assert (config.max_autotune, torch._dynamo.config.recompile_limit) == (False, 8)
    with flags.of("a"):
        assert (config.max_autotune, torch._dynamo.config.recompile_limit) == (True, 1)
