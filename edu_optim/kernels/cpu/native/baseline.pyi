import numpy as np

from ....formats import Format, Rounding
from ....rules import Program
from ...work import Batch, Storage
from ..cpu.bytecode import Instruction

class Plan:
    def __init__(
        self,
        program: Program,
        storage: Storage,
        code: list[Instruction],
        registers: int,
        variant: str,
        fuse: bool,
    ) -> None: ...
    @property
    def is_fused(self) -> bool: ...

class Converter:
    def __init__(self, source: Format, target: Format, rounding: Rounding, held: bool) -> None: ...
    def convert(self, values: np.ndarray, out: np.ndarray, key: int, threads: int) -> None: ...
    def sum_rows(
        self,
        values: np.ndarray,
        order: np.ndarray,
        starts: np.ndarray,
        out: np.ndarray,
        key: int,
        threads: int,
    ) -> None: ...

def features() -> dict[str, bool]: ...
def group(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
def update(plans: list[Plan], batches: list[Batch], threads: int) -> None: ...
