"""The Cython kernels, built once for each instruction set. `engine.pxi` is the way in."""
