"""What differs among the GPUs that the interpreter knows."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Architecture:
    name: str
    generation: int
    """9 is CDNA, 11 is RDNA3 and 12 is RDNA4."""
    lds_bytes: int = 64 << 10
    fp8: torch.dtype = torch.float8_e4m3fn

    @property
    def wave_size(self):
        """RDNA can run waves of 64 too, but HIP does not use them."""
        return 64 if self.generation == 9 else 32


TARGETS = {
    each.name: each
    for each in (
        Architecture("gfx90a", 9),
        Architecture("gfx942", 9, fp8=torch.float8_e4m3fnuz),
        Architecture("gfx950", 9, lds_bytes=160 << 10),
        Architecture("gfx1100", 11),
        Architecture("gfx1201", 12),
    )
}
