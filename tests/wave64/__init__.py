"""Runs compiled AMD GPU code on the CPU, through the library's real launchers.

    targets                 the GPUs: CDNA with waves of 64, and RDNA with waves of 32
    library, hip_stub.cpp   build csrc/ against a stub HIP runtime, and catch its launches
    code_object, assembly   read kernels from llvm-objdump's text
    dispatch                start a launch's waves and schedule them
    waves, memory           registers; global memory and LDS
    opcodes                 the instruction set, from the tables in alu, special and access
    encodings, fp8          dual issue, SDWA and DPP; the fp8 conversion
    rmsnorm, advantage      call that operator, and compare with the reference
    peak                    call the probes, but for the matrix one
    programs                run a few lines of assembly

A new opcode is usually one line in alu.py. A new operator needs a module like rmsnorm.py, listed in
test_launch_shapes.py, which fails while any kernel in the binary has not run.

These raise `Fault`: an unknown opcode, operand or modifier, even on a path not taken; an access outside a
tensor, between its rows or outside LDS; a store to an input; an output byte left unwritten; LDS shared
between waves with no barrier; a launch that the hardware would refuse. Registers and LDS start as a pattern
that is NaN as a float and unmapped as an address, so a use of one shows in the result.

The semantics follow AMD's CDNA and RDNA instruction set manuals, and LLVM for a kernel's initial state.
They have never been compared with hardware. Not modelled:

- Time. There are no caches or hazards, memory answers at once, and waits and delays do nothing.
- Races in global memory, atomics, scratch, matrix instructions, calls, and grids of more than one dimension.
- Alignment: as on these GPUs, a vector access may have any, although CUDA's may not.
- The last bit of some results. v_rcp and v_rsq round correctly, where hardware is within one unit; a fused
  multiply-add rounds through float64; the division sequence gives the IEEE quotient in its last step.
- NaN payloads, signalling NaNs, and any float mode but round to nearest with subnormals kept.
- Other architectures, waves of 64 on RDNA, the torch bindings, and the real HIP runtime.
"""


class Fault(Exception):
    """The code did something that is wrong, or that the interpreter does not know."""
