"""Launches each shape of each operator once, for compute-sanitizer to watch. See docs/architecture.md."""

import itertools

import torch

from kernelyard import ops

HIDDEN = (1, 7, 8, 64, 136, 320, 321, 520, 1024, 2048, 2880, 3584, 4096, 5120, 7168, 16384, 32776, 65536)


def normal(*shape, dtype=torch.float32, offset=0):
    return torch.randn(torch.Size(shape).numel() + offset).to(dtype).cuda()[offset:].view(shape)


def main():
    scales = torch.tensor([2.5, 5.0]).cuda()
    for hidden, (dtype, rows, offset) in itertools.product(
        HIDDEN, [(torch.bfloat16, 19, 0), (torch.float16, 1, 0), (torch.bfloat16, 3, 1)]
    ):
        a, weight = normal(rows, hidden, dtype=dtype, offset=offset), normal(hidden, dtype=dtype)
        for is_moe in (False, True):
            ops.fused_rmsnorm_with_scale(a, weight, 1e-6, scales, is_moe)
        for scale, residual in itertools.product((scales[:1], "token", "group"), (None, a.clone())):
            ops.rmsnorm_quant(a, weight, 1e-6, scale, residual=residual)
    for hidden in (128, 320, 2880):  # Enough rows for the launch shapes of large batches.
        a = normal((3 << 20) // hidden + 1, hidden, dtype=torch.bfloat16)
        ops.fused_rmsnorm_with_scale(a, normal(hidden, dtype=torch.bfloat16))
    for steps in (1, 2, 7, 20, 64, 129, 256, 1000, 4096):
        ops.compute_puff_advantage(*(normal(5, steps) for _ in range(5)), 0.99, 0.95, 1.0, 1.0)
    torch.cuda.synchronize()
    print("done")


if __name__ == "__main__":
    main()
