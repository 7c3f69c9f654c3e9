"""Kept for pickles: a tensor that the first release pickled names `Writes` in this module."""

from . import writes


def Writes(*counts: int) -> writes.Writes:
    return writes.Writes()
