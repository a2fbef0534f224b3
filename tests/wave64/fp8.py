"""v_cvt_pk_fp8_f32, from section 7.2 of AMD's CDNA3 and CDNA4 instruction set manuals.

It searches a table of the format's values, and so shares nothing with our own conversion or PyTorch's.
RDNA4 has CDNA4's format.
"""

import numpy as np
import torch


def _magnitudes(bias, count):
    exponent, mantissa = np.divmod(np.arange(count), 8)
    return np.where(exponent, 8 + mantissa, 2 * mantissa) * 2.0 ** (exponent - bias - 3)


MAGNITUDES = {torch.float8_e4m3fnuz: _magnitudes(8, 128), torch.float8_e4m3fn: _magnitudes(7, 127)}


def to_fp8_code(values, fp8, saturate=False):
    """Rounds to nearest even. A magnitude past the largest gives NaN, unless MODE.FP16_OVFL is set.

    The manuals do not say whether that is judged before rounding or after. Before is the stricter.
    """
    table, size = MAGNITUDES[fp8], np.abs(values)
    midpoints = (table[:-1] + table[1:]) / 2
    down, up = (np.searchsorted(midpoints, size, side) for side in ("left", "right"))
    code = np.where(down % 2, up, down)  # They differ only on a tie.
    sign = np.signbit(values) * 0x80
    nan = np.isnan(values) | (size > table[-1]) & np.logical_not(saturate)
    if fp8 == torch.float8_e4m3fnuz:  # It has no negative zero: that code is its NaN.
        return np.where(nan, 0x80, np.where(code, code | sign, 0))
    return np.where(nan, 0x7F, code) | sign
