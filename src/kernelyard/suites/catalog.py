"""The built-in suites in outline, so that a request can be checked without importing torch."""

from kernelyard.schema import SuiteInfo, Value

_DTYPES: list[Value] = ["bfloat16", "float16"]
RMSNORM = SuiteInfo(
    name="rmsnorm",
    description="RMSNorm, a static scale and conversion to fp8, in one kernel",
    params={"hidden": [5120, 4096, 320], "batch": [16, 256, 1024, 4096, 8192, 16384]},
    cpu_params={"batch": [16, 64, 256]},
    optional_params=["dtype", "is_moe"],
    ranges={"hidden": (1, 65_536), "batch": (1, 2**31 - 1)},
    choices={"dtype": _DTYPES, "is_moe": [False, True]},
    impls=[
        *("kernelyard", "triton", "torch", "aiter", "flashinfer", "hpc", "torch_compile", "cast"),
        *("kernelyard_pdl", "triton_pdl", "flashinfer_pdl"),
    ],
    default_impls=["kernelyard", "triton", "torch", "aiter", "flashinfer", "hpc"],
)

RMSNORM_QUANT = SuiteInfo(
    name="rmsnorm_quant",
    description="RMSNorm to fp8 with a residual, and a scale that is static or for each token or group",
    params=RMSNORM.params,
    cpu_params=RMSNORM.cpu_params,
    optional_params=["dtype", "scale", "residual"],
    ranges=RMSNORM.ranges,
    choices={"dtype": _DTYPES, "scale": ["token", "group", "static"], "residual": [False, True]},
    impls=["kernelyard", "torch", "torch_compile"],
    default_impls=["kernelyard", "torch"],
)

ADVANTAGE = SuiteInfo(
    name="advantage",
    description="PufferLib's advantage recurrence, as a parallel scan",
    params={"shape": ["512x64", "8192x64", "65536x64", "8192x256", "1024x4096"]},
    cpu_params={"shape": ["512x64", "8192x64"]},
    impls=["kernelyard", "thread_per_row", "torch"],
    default_impls=["kernelyard", "thread_per_row"],
)

_PROBES: list[Value] = ["bandwidth", "launch", "fp16", "bf16", "fp8"]
PEAK = SuiteInfo(
    name="peak",
    description="The GPU's memory bandwidth, launch latency and matrix throughput",
    params={"probe": _PROBES},
    choices={"probe": _PROBES},
    impls=["kernelyard", "torch"],
    default_impls=["kernelyard"],
)

BUILT_IN = {info.name: info for info in [RMSNORM, RMSNORM_QUANT, ADVANTAGE, PEAK]}
