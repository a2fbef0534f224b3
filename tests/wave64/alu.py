"""Arithmetic, scalar and vector, as a table of opcode: (signature, function).

A signature is "results = sources". Each word is a type from waves.py, and takes the instruction's next
operand, unless it names its own: `u32:scc` is that register, and `f32:0` is the first operand again.
The source `lane` is each lane's number.
"""

import operator

import numpy as np


def same(a):
    return a


def fma(a, b, c):
    return a.astype(np.float64) * b + c


def flush(x):
    return np.where(np.abs(x) < 2.0**-126, np.copysign(np.float32(0), x), x)


def median(a, b, c):
    middle = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    return np.where(np.isnan(middle), np.fmin(np.fmin(a, b), c), middle)


def field(a, offset, width):
    """Sign-extended if `a` is signed."""
    width = width.astype(np.int64)
    bits = a.astype(np.int64) >> (offset & 31) & (1 << width) - 1
    return bits - (bits << 1 & 1 << width) if a.dtype == np.int32 else bits


def reverse_bits(a):
    return sum((a >> bit & 1) << 31 - bit for bit in range(32))


def count_below(mask, lanes):
    return sum(mask >> bit & 1 & (bit < lanes) for bit in range(32))


def permute_bytes(high, low, selectors):
    data = [word >> shift & 0xFF for word in (low, high) for shift in (0, 8, 16, 24)]
    choices = [*data, *((byte >> 7) * 0xFF for byte in data[1::2]), 0, 0xFF]
    return sum(np.choose(np.minimum(selectors >> at & 0xFF, 13), choices) << at for at in (0, 8, 16, 24))


def add_half_pairs(a, b):
    halves = [np.ascontiguousarray(each).view(np.float16) for each in np.broadcast_arrays(a, b)]
    return (halves[0] + halves[1]).view(np.uint32)


def multiply_add_64(a, b, c):
    total = a.astype(np.uint64) * b + c
    return total, total < c


def overflowing(function):
    """Also gives the carry or the borrow, or for signed operands whether the result overflowed."""

    def compute(*sources):
        exact = function(*(source.astype(np.int64) for source in sources))
        return exact, exact != exact.astype(sources[0].dtype)

    return compute


def nonzero(function):
    """Also gives scc as most scalar logic sets it."""

    def compute(*sources):
        result = function(*sources)
        return result, result != 0

    return compute


def save_exec(function):
    return lambda a, old: (old, *nonzero(function)(a, old))


def short(constant):
    return constant.astype(np.int16).astype(np.int32)


def shift_left(a, count):
    return a << (count & a.itemsize * 8 - 1).astype(a.dtype)


def shift_right(a, count):
    return a >> (count & a.itemsize * 8 - 1).astype(a.dtype)


def swapped(function):
    return lambda a, b: function(b, a)


U2, U3 = "u32 = u32 u32", "u32 = u32 u32 u32"
F1, F2, F3 = "f32 = f32", "f32 = f32 f32", "f32 = f32 f32 f32"
SCC_U2, SCC_I2 = "u32 u32:scc = u32 u32", "i32 u32:scc = i32 i32"

ALU = {
    "s_mov_b32": ("u32 = u32", same),
    "s_mov_b64": ("u64 = u64", same),
    "s_movk_i32": ("i32 = i32", short),
    "s_brev_b32": ("u32 = u32", reverse_bits),
    "s_bitset0_b32": ("u32 = u32 u32:0", lambda bit, old: old & ~(1 << (bit & 31))),
    "s_pack_lh_b32_b16": (U2, lambda a, b: a & 0xFFFF | b & 0xFFFF0000),
    "s_cselect_b32": ("u32 = u32 u32 u32:scc", lambda a, b, scc: np.where(scc, a, b)),
    "s_cselect_b64": ("u64 = u64 u64 u32:scc", lambda a, b, scc: np.where(scc, a, b)),
    "s_add_i32": (SCC_I2, overflowing(operator.add)),
    "s_sub_i32": (SCC_I2, overflowing(operator.sub)),
    "s_add_u32": (SCC_U2, overflowing(operator.add)),
    "s_sub_u32": (SCC_U2, overflowing(operator.sub)),
    "s_addc_u32": (f"{SCC_U2} u32:scc", overflowing(lambda a, b, carry: a + b + carry)),
    "s_subb_u32": (f"{SCC_U2} u32:scc", overflowing(lambda a, b, borrow: a - b - borrow)),
    "s_addk_i32": ("i32 u32:scc = i32:0 i32", overflowing(lambda a, k: a + short(k))),
    "s_lshl3_add_u32": (SCC_U2, overflowing(lambda a, b: (a << 3) + b)),
    "s_mul_i32": (U2, operator.mul),
    "s_mulk_i32": ("i32 = i32:0 i32", lambda a, k: a * short(k)),
    "s_mul_hi_u32": (U2, lambda a, b: a.astype(np.uint64) * b >> 32),
    "s_mul_hi_i32": ("i32 = i32 i32", lambda a, b: a.astype(np.int64) * b >> 32),
    "s_bfe_u32": (SCC_U2, nonzero(lambda a, b: field(a, b, b >> 16 & 0x7F))),
    "s_add_nc_u64": ("u64 = u64 u64", operator.add),
    "s_sub_nc_u64": ("u64 = u64 u64", operator.sub),
    "s_mul_u64": ("u64 = u64 u64", operator.mul),
    "s_fmaak_f32": (F3, fma),
    "s_fmac_f32": (f"{F2} f32:0", fma),
    "v_mov_b16": ("u16 = u16", same),
    "v_mov_b32": ("u32 = u32", same),
    "v_mov_b64": ("u64 = u64", same),
    "v_cndmask_b32": ("u32 = u32 u32 mask", lambda a, b, mask: np.where(mask, b, a)),
    "v_add_u32": (U2, operator.add),
    "v_sub_u32": (U2, operator.sub),
    "v_subrev_u32": (U2, swapped(operator.sub)),
    "v_add_co_u32": ("u32 mask = u32 u32", overflowing(operator.add)),
    "v_addc_co_u32": ("u32 mask = u32 u32 mask", overflowing(lambda a, b, carry: a + b + carry)),
    "v_mul_lo_u32": (U2, operator.mul),
    "v_mul_u32_u24": (U2, lambda a, b: (a & 0xFFFFFF) * (b & 0xFFFFFF)),
    "v_mad_u32_u24": (U3, lambda a, b, c: (a & 0xFFFFFF) * (b & 0xFFFFFF) + c),
    "v_mul_i32_i24": ("i32 = i32 i32", lambda a, b: (a << 8 >> 8) * (b << 8 >> 8)),
    "v_mad_i32_i24": ("i32 = i32 i32 i32", lambda a, b, c: (a << 8 >> 8) * (b << 8 >> 8) + c),
    "v_mad_u64_u32": ("u64 mask = u32 u32 u64", multiply_add_64),
    "v_add3_u32": (U3, lambda a, b, c: a + b + c),
    "v_xad_u32": (U3, lambda a, b, c: (a ^ b) + c),
    "v_not_b32": ("u32 = u32", operator.invert),
    "v_max3_u32": (U3, lambda a, b, c: np.maximum(np.maximum(a, b), c)),
    "v_alignbit_b32": (U3, lambda a, b, count: (a.astype(np.uint64) << 32 | b) >> (count & 31)),
    "v_or3_b32": (U3, lambda a, b, c: a | b | c),
    "v_and_or_b32": (U3, lambda a, b, c: a & b | c),
    "v_add_lshl_u32": (U3, lambda a, b, count: shift_left(a + b, count)),
    "v_lshl_or_b32": (U3, lambda a, count, c: shift_left(a, count) | c),
    "v_lshl_add_u32": (U3, lambda a, count, c: shift_left(a, count) + c),
    "v_lshl_add_u64": ("u64 = u64 u32 u64", lambda a, count, c: shift_left(a, count & 7) + c),
    "v_lshlrev_b16": ("u16 = u16 u16", swapped(shift_left)),
    "v_bfe_u32": (U3, lambda a, offset, width: field(a, offset, width & 31)),
    "v_bfe_i32": ("i32 = i32 u32 u32", lambda a, offset, width: field(a, offset, width & 31)),
    "v_bfi_b32": (U3, lambda mask, a, b: mask & a | ~mask & b),
    "v_bfrev_b32": ("u32 = u32", reverse_bits),
    "v_perm_b32": (U3, permute_bytes),
    "v_mbcnt_lo_u32_b32": (f"{U2} lane", lambda mask, base, lane: base + count_below(mask, lane)),
    "v_mbcnt_hi_u32_b32": (f"{U2} lane", lambda mask, base, lane: base + count_below(mask, lane - 32)),
    "v_cvt_f32_f16": ("f32 = f16", same),
    "v_cvt_f32_i32": ("f32 = i32", same),
    "v_cvt_f32_u32": ("f32 = u32", same),
    "v_pk_add_f16": (U2, add_half_pairs),
    "v_add_f32": (F2, operator.add),
    "v_sub_f32": (F2, operator.sub),
    "v_mul_f32": (F2, operator.mul),
    "v_min_f32": (F2, np.fmin),
    "v_max_f32": (F2, np.fmax),
    "v_med3_f32": (F3, median),
    "v_fma_f32": (F3, fma),
    "v_fmamk_f32": (F3, fma),
    "v_fmaak_f32": (F3, fma),
    "v_fmac_f32": (f"{F2} f32:0", fma),
    "v_rcp_f32": (F1, lambda a: flush(1 / flush(a))),
    "v_rsq_f32": (F1, lambda a: flush(a).astype(np.float64) ** -0.5),
    # The compiler emits these three only as one IEEE division, so the last computes it outright.
    "v_div_scale_f32": ("f32 mask = f32 f32 f32", lambda a, denominator, numerator: (a, False)),
    "v_div_fmas_f32": (F3, fma),
    "v_div_fixup_f32": (F3, lambda estimate, denominator, numerator: numerator / denominator),
}

LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
SCALAR_LOGIC = LOGIC | {"andn2": lambda a, b: a & ~b, "orn2": lambda a, b: a | ~b}
SCALAR_LOGIC |= {"and_not1": SCALAR_LOGIC["andn2"], "or_not1": SCALAR_LOGIC["orn2"]}
SHIFTS = {"lshl": ("b", "u", shift_left), "lshr": ("b", "u", shift_right), "ashr": ("i", "i", shift_right)}
ORDER = {name: getattr(operator, name) for name in ("lt", "le", "eq", "ge", "gt")}
FLOAT_ORDER = ORDER | {"lg": lambda a, b: (a < b) | (a > b), "o": lambda a, b: (a <= b) | (a > b)}

for name, function in LOGIC.items():
    ALU[f"v_{name}_b32"] = (U2, function)

for name, function in SCALAR_LOGIC.items():
    for bits in (32, 64):
        kind = f"u{bits}"
        ALU[f"s_{name}_b{bits}"] = (f"{kind} u32:scc = {kind} {kind}", nonzero(function))
        saving = f"{kind} {kind}:exec u32:scc = {kind} {kind}:exec"
        ALU[f"s_{name}_saveexec_b{bits}"] = (saving, save_exec(function))

for name, (suffix, sign, function) in SHIFTS.items():
    for bits in (32, 64):
        kind = f"{sign}{bits}"
        ALU[f"s_{name}_{suffix}{bits}"] = (f"{kind} u32:scc = {kind} u32", nonzero(function))
        ALU[f"v_{name}rev_{suffix}{bits}"] = (f"{kind} = u32 {kind}", swapped(function))

for kind in ("i32", "u32"):
    ALU[f"v_min_{kind}"] = (f"{kind} = {kind} {kind}", np.minimum)
    ALU[f"v_max_{kind}"] = (f"{kind} = {kind} {kind}", np.maximum)
    ALU[f"s_min_{kind}"] = (f"{kind} u32:scc = {kind} {kind}", lambda a, b: (np.minimum(a, b), a < b))
    ALU[f"s_max_{kind}"] = (f"{kind} u32:scc = {kind} {kind}", lambda a, b: (np.maximum(a, b), a >= b))

for name, test in (ORDER | {"lg": operator.ne}).items():
    for kind in ("i32", "u32", "u64"):
        ALU[f"s_cmp_{name}_{kind}"] = (f"u32:scc = {kind} {kind}", test)
    ALU[f"s_cmpk_{name}_u32"] = ("u32:scc = u32 u32", test)
    ALU[f"s_cmpk_{name}_i32"] = ("u32:scc = i32 i32", lambda a, k, test=test: test(a, short(k)))

COMPARISONS = {}
for name, test in (ORDER | {"ne": operator.ne}).items():
    for kind in ("i32", "u32", "i64", "u64"):
        COMPARISONS[name, kind] = test

for name, test in FLOAT_ORDER.items():
    COMPARISONS[name, "f32"] = test
    COMPARISONS["u" if name == "o" else f"n{name}", "f32"] = lambda a, b, test=test: ~test(a, b)

for (name, kind), test in COMPARISONS.items():
    ALU[f"v_cmp_{name}_{kind}"] = (f"mask = {kind} {kind}", test)
    # RDNA's form. CDNA's has a second result, and so an operand too many for this.
    ALU[f"v_cmpx_{name}_{kind}"] = (f"mask:exec = {kind} {kind}", test)
    if kind == "f32":
        ALU[f"s_cmp_{name}_f32"] = ("u32:scc = f32 f32", test)

# RDNA's names for the same operations. `co` is a carry out, `ci` a carry in, and `nc` no carry.
RENAMED = {
    "s_add_co_i32": "s_add_i32",
    "s_sub_co_i32": "s_sub_i32",
    "s_addk_co_i32": "s_addk_i32",
    "s_add_co_u32": "s_add_u32",
    "s_add_co_ci_u32": "s_addc_u32",
    "v_add_nc_u32": "v_add_u32",
    "v_sub_nc_u32": "v_sub_u32",
    "v_subrev_nc_u32": "v_subrev_u32",
    "v_add_co_ci_u32": "v_addc_co_u32",
    "v_mad_co_u64_u32": "v_mad_u64_u32",
    "v_s_rcp_f32": "v_rcp_f32",  # On scalar registers.
}
ALU |= {name: ALU[older] for name, older in RENAMED.items()}
