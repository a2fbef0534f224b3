"""Has clang read CUDA files as HIP. Translations stand in for the files, so errors still name the user's."""

import re
import subprocess
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from kernelyard.builder.compiler import compile_command
from kernelyard.builder.extension import CSRC_DIR
from kernelyard.builder.targets import Target
from kernelyard.builder.toolkits import Toolkit
from kernelyard.builder.tracing import listing_flags, read_listing

_OUR_HEADERS = CSRC_DIR / "loader/cuda_on_rocm"
# As PyTorch defines them for an extension, whose portable branches test for them.
_DEFINES = ("-DUSE_ROCM=1", "-DHIPBLAS_V2", "-DHIP_ENABLE_WARP_SYNC_BUILTINS=1")

# What hipify would change, and should not: our headers and types, and a name from Caffe2's own sources.
_KEPT = re.compile(r"cuda_(bf16|fp16|fp8)\.h|cooperative_groups\.h|(__nv_(cvt|fp8)|__NV_|nvtx).*|HIP_CHECK")
_NVTX_HEADER = re.compile(r'(?<=[<"])(nvtx3/)?(nvToolsExt\w*\.h|nvtx3\.hpp)(?=[>"])')
_CUB_HEADER = re.compile(r'(?<=[<"])(cub/[\w/]+\.cuh|hipcub/[\w/]+\.hpp)(?=[>"])')
_TORCH_HEADER = re.compile(r'(?<=[<"])(ATen/(\w+/)*cuda|THC)/[\w/.]+(?=[>"])')
_API_NAME = re.compile(r"\b(cuda(?=[A-Z])|cu(?=blas)|CU(?=BLAS))(\w+)")
_API_HEADERS = ("hip/hip_runtime_api.h", "hipblas*/hipblas*.h")
_CONSTANT = re.compile(r"\bCUDART_(?!VERSION\b|CB\b)(\w+)")
# Each has a counterpart in kernelyard_warp.h, which takes a warp to be as wide as the source does.
_WARP_FUNCTION = re.compile(
    r"\b__((shfl(_up|_down|_xor)?|ballot|any|all|match_any|match_all)(_sync)?"
    r"|reduce_(add|min|max|and|or|xor)_sync|activemask|syncwarp|lane_id|lanemask_(eq|lt|gt))\b"
)
_WARP_SIZE = re.compile(r"(?<!\.)(?<!->)\bwarpSize\b|\bCUB_PTX_WARP_THREADS\b")
_CUB_WARP_NAMES = r"(Warp(Reduce|Scan|Load|Store|Exchange|MergeSort|Id)|LaneId|LaneMask(Lt|Le|Gt|Ge))\b"

_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
_WIDTH_NAME = r"\b(\w*(?i:(warp|wave|wavefront)_?(size|width)|(threads|lanes)_?per_?(warp|wave))|WARP|WAVE)"
_WIDTH = re.compile(rf"#\s*define\s+{_WIDTH_NAME}\b(?P<macro>.*)|{_WIDTH_NAME}\s*=(?!=)(?P<value>[^;,>\n]*)")
# PyTorch's own shuffles and reductions, which these two headers have, span the wave.
_NEEDS_WHOLE_WAVES = re.compile(
    r"\b(ATen/(native/)?(cuda|hip)/(DeviceUtils|block_reduce)\.cuh"
    r"|C10_WARP_SIZE|__AMDGCN_WAVEFRONT_SIZE|rocwmma\b"
    r"|__builtin_amdgcn_(wavefrontsize|mfma|mbcnt|ballot_w64|readlane|readfirstlane|ds_bpermute))"
)


def hipify_flags(
    toolkit: Toolkit, target: Target, source: Path, flags: Sequence[str], scratch: Path
) -> list[str]:
    """Flags that translate `source` and the headers that it reads, other than the system's."""
    ours = [*_DEFINES, "-isystem", str(_OUR_HEADERS), "-include", str(_OUR_HEADERS / "cuda_runtime.h")]
    declared = _api_names(toolkit)
    texts: dict[Path, str] = {}
    found = {source}
    while new := sorted(found - texts.keys()):  # A translated header may include what the original did not.
        texts |= {file: file.read_text(encoding="utf-8", errors="surrogateescape") for file in new}
        translated = [*ours, *_stand_in(texts, declared, scratch), *_width_flags(texts, flags)]
        headers = _headers_read(toolkit, target, source, [*flags, *translated], scratch)
        libraries = (_OUR_HEADERS, toolkit.home / "include")
        found = {file for file in headers if not any(map(file.is_relative_to, libraries))}
    return translated


def translate(text: str, declared: Collection[str] = (), *, cub_unqualified: bool = False) -> str:
    """PyTorch's translation, and ours for what it misses. Every line stays where it was.

    `declared` has the names in HIP's headers.
    """
    from torch.utils.hipify import hipify_python as hipify

    def from_table(match: re.Match[str]) -> str:
        return match[0] if _KEPT.fullmatch(match[0]) else str(hipify.PYTORCH_MAP[match[0]])

    def by_prefix(match: re.Match[str]) -> str:
        name = ("HIP" if match[1].isupper() else "hip") + match[2]
        return name if name in declared else match[0]

    text = _CUB_HEADER.sub("kernelyard_cub.h", text)
    text = _NVTX_HEADER.sub("kernelyard_nvtx.h", text)
    text = hipify.RE_PYTORCH_PREPROCESSOR.sub(from_table, f" {text} ")[1:-1]
    text = _API_NAME.sub(by_prefix, text)
    text = _TORCH_HEADER.sub(lambda match: hipify.get_hip_file_path(match[0], True), text)
    text = _CONSTANT.sub(lambda match: f"HIP{'RT' * match[1].endswith('16')}_{match[1]}", text)
    text = _WARP_FUNCTION.sub(r"kernelyard_\1", text)
    text = _WARP_SIZE.sub("kernelyard_warp_size", text)
    qualifier = "?" if cub_unqualified else ""
    return re.sub(rf"(?:\b(?:hip)?cub::){qualifier}\b{_CUB_WARP_NAMES}", r"kernelyard_cub_\1", text)


def stated_width(code: str) -> int | None:
    """How wide the code takes a warp to be on a GPU whose waves are 64 wide, if it says."""
    code = _COMMENT.sub("", code)
    values = " ".join(match["macro"] or match["value"] or "" for match in _WIDTH.finditer(code))
    # Portable code has both numbers, and then the 64 is meant for AMD.
    if re.search(r"\b64[uU]?\b", values) or _NEEDS_WHOLE_WAVES.search(code):
        return 64
    return 32 if re.search(r"\b32[uU]?\b", values) or _WARP_SIZE.search(code) else None


def _width_flags(texts: Mapping[Path, str], flags: Sequence[str]) -> list[str]:
    if any("KERNELYARD_WARP_SIZE" in flag for flag in flags):
        return []
    defined = "\n".join(flag.removeprefix("-D") for flag in flags)
    width = stated_width(defined) or stated_width("\n".join(texts.values()))
    return [f"-DKERNELYARD_WARP_SIZE={width}"] if width else []


def _api_names(toolkit: Toolkit) -> set[str]:
    headers = [file for pattern in _API_HEADERS for file in (toolkit.home / "include").glob(pattern)]
    text = " ".join(file.read_text(errors="replace") for file in headers)
    return set(re.findall(r"\b(?:hip|HIP)\w+", text))


def _stand_in(texts: Mapping[Path, str], declared: Collection[str], scratch: Path) -> list[str]:
    unqualified = any(re.search(r"\busing\s+namespace\s+(hip)?cub\b", text) for text in texts.values())
    flags = []
    for index, (file, text) in enumerate(texts.items()):
        translation = scratch / f"{index}.hipified"
        code = translate(text, declared, cub_unqualified=unqualified)
        translation.write_text(code, encoding="utf-8", errors="surrogateescape")
        flags += ["-Xclang", "-remap-file", "-Xclang", f"{file};{translation}"]
    return flags


def _headers_read(
    toolkit: Toolkit, target: Target, source: Path, flags: Sequence[str], scratch: Path
) -> set[Path]:
    """By any pass. Errors are ignored, since they may come from a header that is not yet translated."""
    listing = scratch / "headers.txt"
    for side in ("--cuda-host-only", "--cuda-device-only"):
        command = [*compile_command(toolkit, target, source), *flags, side, "-MM", "-MG"]
        subprocess.run([*command, *listing_flags("rocm", listing, system=False)], capture_output=True)
    return {Path(name) for name in read_listing("rocm", listing)}
