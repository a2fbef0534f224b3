"""Whether a comparison names the cause of a slowdown, through a running service.

kernelyard serve &
KERNELYARD_TOKEN=$(kernelyard token) python benchmarks/why.py

Each plant is one edit to a suite or to its kernel. The row must be slower, and its first line must name it.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

from default_job import timed

from kernelyard.client import Client
from kernelyard.schema import Request, Row, Source
from kernelyard.settings import Settings

EXAMPLE = Path(__file__).parents[1] / "examples/column_norm"
HALVE = """
using Piece = float4;
__global__ void kernel(const float* x, float* y, float two) {
  constexpr int kFloats = sizeof(Piece) / sizeof(float);
  const int first = (blockIdx.x * blockDim.x + threadIdx.x) * 8 / kFloats;
  alignas(16) float values[8];
  for (int at = 0; at < 8 / kFloats; ++at) ((Piece*)values)[at] = ((const Piece*)x)[first + at];
  for (int step = 0; step < 8; ++step)
    for (float& value : values) value = (value + two) * 0.5f;
  for (int at = 0; at < 8 / kFloats; ++at) ((Piece*)y)[first + at] = ((Piece*)values)[at];
}
"""
LAUNCHES = """
import torch
from kernelyard import Suite, load_kernels

kernels, suite = load_kernels("kernel.cu"), Suite("planted")
suite.inputs(lambda device: (torch.randn(64, 1 << 18, device=device),))
suite.reference(lambda x: (x - 2) / 256 + 2)
THREADS, SHARED_BYTES = 256, 0

@suite.impl("planted")
def planted(x):
    y = torch.empty_like(x)
    kernels.kernel[x.numel() // 8 // THREADS, THREADS, SHARED_BYTES](x, y, 2.0)
    return y
"""
PRODUCT = """
import torch, triton, triton.language as tl
from kernelyard import Suite

suite = Suite("planted", tolerance=0.01)
suite.inputs(lambda device: tuple(torch.randn(2048, 2048, device=device) for _ in range(2)))
suite.reference(lambda a, b: a @ b.T)

@triton.autotune([triton.Config({"TILE": tile}) for tile in (16, 32, 64)], key=[])
@triton.jit
def kernel(a, b, c, N: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, N, 32):
        inner = start + tl.arange(0, 32)
        left, right = tl.load(a + rows[:, None] * N + inner), tl.load(b + columns * N + inner[:, None])
        total = tl.dot(left, right, total, input_precision="tf32")
    tl.store(c + rows[:, None] * N + columns, total)

@suite.impl("planted")
def planted(a, b):
    c = torch.empty_like(a)
    kernel[lambda meta: (2048 // meta["TILE"],) * 2](a, b, c, 2048)
    return c
"""
ATTENTION = """
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attend
from kernelyard import Suite

suite = Suite("planted")
suite.inputs(lambda device: tuple(torch.randn(4, 16, 1024, 64, device=device).half() for _ in range(3)))
suite.reference(lambda q, k, v: attend(q.float(), k.float(), v.float()).half())

@suite.impl("planted")
def planted(q, k, v):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return attend(q, k, v)
"""
NORM = {name: (EXAMPLE / name).read_text() for name in ("norm.cu", "suite.py")}
SCALE = {"kernel.cu": HALVE, "suite.py": LAUNCHES}
TUNED, ONE_TILE = {"suite.py": PRODUCT}, {"suite.py": PRODUCT.replace("(16, 32, 64)", "(64,)")}
TORCH = {"suite.py": ATTENTION}


@dataclass
class Plant:
    files: dict[str, str]
    old: str
    new: str
    expected: str
    """In the first line."""

    @property
    def edited(self) -> dict[str, str]:
        return {name: text.replace(self.old, self.new) for name, text in self.files.items()}


PLANTS = {
    ".cu: tighter launch bounds": Plant(NORM, "(256, 1)", "(256, 6)", "spills"),
    ".cu: more shared memory": Plant(SCALE, "256, 0", "256, 200 << 10", "limited by shared memory"),
    ".cu: smaller blocks": Plant(SCALE, "256, 0", "8, 0", "blocks of 8 threads"),
    ".cu: scalar loads": Plant(SCALE, "= float4", "= float", "narrower loads"),
    ".cu: a division": Plant(SCALE, "* 0.5f", "/ two", "division"),
    ".cu: a double": Plant(SCALE, "(value + two) * 0.5f", "(value + two) * 0.500000001", "double-precision"),
    "Triton: exact products": Plant(ONE_TILE, '"tf32"', '"ieee"', "no tensor-core instruction"),
    "Triton: a lost candidate": Plant(TUNED, "(16, 32, 64)", "(16, 32)", "tuning chose TILE=32"),
    "PyTorch: a needless copy": Plant(TORCH, "attend(q, k, v)", "attend(q.clone(), k, v)", "a copy is new"),
    "PyTorch: another backend": Plant(TORCH, "FLASH_", "EFFICIENT_", "in place of"),
}


def compare(client: Client, source: dict[str, str], baseline: dict[str, str]) -> Row:
    sides = {"source": Source(files=source), "baseline": Source(files=baseline)}
    request = Request.model_validate({"suite": "suite.py", "modes": ["cold"], **sides})
    [row] = timed(client, "bench", request, may_regress=True)[0].rows
    return row


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    settings, named = Settings(), 0
    with Client(settings.server or "http://127.0.0.1:8000", settings.token) as client:
        print("| Planted | Ratio | Named | Lines |\n|---|---|---|---|")
        for name, plant in PLANTS.items():
            row = compare(client, plant.edited, plant.files)
            change, lines = row.timings["cold"].change, row.kernel_changes
            named += (found := bool(change and change.ratio > 1 and lines and plant.expected in lines[0]))
            print(f"| {name} | {change and change.ratio:.2f} | {found} | {'<br>'.join(lines)} |", flush=True)
        print(f"{named} of {len(PLANTS)} named")
        same = [compare(client, files, files) for files in (NORM, SCALE, TUNED, TORCH)]
        lines = [row.kernel_changes[0] for row in same if row.kernel_changes]
        causes = sum("not changed" not in line for line in lines)
        print(f"identical code: {causes} of {len(same)} get a cause", *lines, sep="\n  ")


if __name__ == "__main__":
    main()
