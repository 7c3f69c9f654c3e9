"""The CPU executor: a Cython driver, an interpreter, and loops compiled from C."""
