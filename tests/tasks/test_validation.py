import pytest

from kernelyard.errors import Refused
from kernelyard.schema import Device, Request
from kernelyard.settings import Settings
from kernelyard.tasks import validate

CPU = Device(uuid="cpu", name="CPU", vendor="cpu", arch="cpu")
FILES = {"files": {"suite.py": ""}}


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        ("bench", {"suite": "norm"}, "no suite 'norm'; valid: rmsnorm"),
        ("bench", {"device": "gfx950"}, "no device matches 'gfx950'; valid: auto, cpu"),
        ("bench", {"params": {"width": 1}}, "no parameter 'width'; valid: dtype, is_moe, hidden, batch"),
        (
            "bench",
            {"params": {"hidden": 65_537}},
            "hidden cannot be 65537; valid: whole numbers from 1 to 65536",
        ),
        ("bench", {"params": {"batch": True}}, "batch cannot be true"),
        ("bench", {"params": {"dtype": "int8"}}, 'valid: "bfloat16", "float16"'),
        ("bench", {"params": {"hidden": list(range(1, 1000))}}, "2997 cases is over the limit"),
        ("bench", {"impls": ["cudnn"]}, "no implementation 'cudnn'; valid: kernelyard, triton"),
        ("bench", {"suite": "suite.py"}, "needs a source"),
        ("bench", {"suite": "../suite.py", "source": FILES}, "relative path inside the source"),
        ("bench", {"suite": "/suite.py", "source": FILES}, "relative path inside the source"),
        ("bench", {"suite": "other.py", "source": FILES}, "no 'other.py'; it has: suite.py"),
        ("bench", {"source": FILES | {"env": {"CUDA_VISIBLE_DEVICES": "1"}}}, "cannot set CUDA_VISIBLE"),
        ("bench", {"baseline": FILES}, "needs a source to compare with"),
        ("test", {"source": FILES, "baseline": FILES}, "goes with bench"),
        ("bench", {"source": FILES, "pytest": []}, "goes with test"),
        ("bench", {"compile_for": ["sm_90"]}, "compile_for goes with test"),
        (
            "test",
            {"compile_for": ["sm_90", "MI300X"]},
            "for 'mi300x'; valid: gfx90a (AMD Instinct MI210), gfx942",
        ),
        ("test", {"compile_for": [" "]}, "valid: gfx90a"),
        ("test", {"compile_for": ["sm_90"], "device": "gfx942"}, "no device matches"),
        ("test", {"compile_for": ["sm_90"], "impls": ["cudnn"]}, "no implementation 'cudnn'"),
        ("test", {"compile_for": ["sm_90"], "source": FILES, "pytest": []}, "not both"),
        ("test", {"source": FILES, "baseline": FILES, "pytest": []}, "goes with bench"),
        ("test", {"pytest": []}, "pytest needs a source"),
        ("test", {"source": FILES, "pytest": [], "suite": "suite.py"}, "in place of a suite"),
    ],
)
def test_a_refusal_names_the_cause(kind, fields, words):
    with pytest.raises(Refused) as refusal:
        validate(kind, Request(**fields), [CPU], Settings())
    assert words in str(refusal.value)
