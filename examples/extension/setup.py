import os

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

# Unlike torch.cuda.is_available(), this also holds on a machine that only builds wheels.
on_gpu = (torch.version.cuda or torch.version.hip) and os.environ.get("KERNELYARD_BACKEND") != "cpu"
stable_abi = ("TORCH_TARGET_VERSION", "0x020A000000000000ULL")

if on_gpu:
    sources = ["csrc/bindings.cpp", "csrc/kernel.cu"]
    extension = CUDAExtension("leaky._C", sources, define_macros=[stable_abi, ("WITH_GPU", None)])
else:
    extension = CppExtension("leaky._C", ["csrc/bindings.cpp"], define_macros=[stable_abi])

setup(
    name="leaky",
    version="1.0",
    packages=["leaky"],
    install_requires=["torch>=2.10"],
    ext_modules=[extension],
    cmdclass={"build_ext": BuildExtension},
)
