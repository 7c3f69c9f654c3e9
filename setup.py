"""Builds the Cython kernels. Everything else about the package is in pyproject.toml."""

import os
import platform
import sys
import tempfile
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

NATIVE = Path("edu_optim/kernels/cpu/native")

# The same bits everywhere: no fast-math and no fused multiply-add, whatever CFLAGS says.
# The two "-fno-" flags about errno and traps change no result; they let square roots and
# selections vectorize.
FLAGS = [
    "-O3",
    "-g0",
    "-fno-fast-math",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    "-fno-wrapv",  # undoes a flag of Python's that hides the length of a loop from the compiler
]
# GCC can then start the next square root before the last division ends: a tenth faster in bfloat16.
SCHEDULING = ["-funroll-loops", "-fschedule-insns", "-fsched-pressure"]
INSTRUCTION_SETS = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mf16c"]  # every processor with AVX2 has F16C
    INSTRUCTION_SETS["avx512"] = [
        *(f"-mavx512{part}" for part in ("f", "bw", "dq", "vl")),
        "-mf16c",
        "-mprefer-vector-width=512",
        "--param=max-completely-peeled-insns=1000",  # 32 registers have room for a whole BLOCK
    ]


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        openmp = self.if_accepted(["-fopenmp"], "omp.h", "omp_get_max_threads()")
        scheduling = self.if_accepted(SCHEDULING, "stdlib.h", "0")
        if not openmp:
            print("edu_optim: no OpenMP in this compiler; building serial kernels", file=sys.stderr)
        # Linking with one of these would switch subnormals off in the whole process.
        flushing = ("-ffast-math", "-Ofast", "-funsafe-math-optimizations")
        self.compiler.linker_so = [flag for flag in self.compiler.linker_so if flag not in flushing]
        for extension in self.extensions:
            extension.extra_compile_args += openmp + scheduling
            extension.extra_link_args += openmp
        self.parallel = self.parallel or os.cpu_count()
        super().build_extensions()

    def if_accepted(self, flags: list[str], header: str, expression: str) -> list[str]:
        """`flags` if a tiny program builds with them, and else none."""
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text(f"#include <{header}>\nint main(void) {{ return {expression}; }}\n")
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=flags)
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=flags)
            except (CompileError, LinkError):
                return []
        return flags


extensions = [
    Extension(
        f"edu_optim.kernels.cpu.native.{name}",
        [str(NATIVE / f"{name}.pyx")],
        include_dirs=[numpy.get_include()],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("CYTHON_INLINE", "inline __attribute__((always_inline))"),
        ],
        extra_compile_args=FLAGS + flags,
    )
    for name, flags in INSTRUCTION_SETS.items()
]
directives = {"language_level": 3, "cdivision": True, "auto_pickle": False}
setup(
    ext_modules=cythonize(extensions, build_dir="build/cython", compiler_directives=directives),
    cmdclass={"build_ext": BuildKernels},
)
