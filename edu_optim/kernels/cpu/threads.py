"""How many threads the CPU kernels use."""

from __future__ import annotations

import math
import operator
import os
from pathlib import Path

from .machine import HAS_OPENMP

_chosen: int | None = None
_forked = False


def get_num_threads() -> int:
    """The most threads that a step will use. Small steps stay on one."""
    global _chosen
    if _forked or not HAS_OPENMP:
        return 1
    if _chosen is None:
        _chosen = default_threads()
    return _chosen


def set_num_threads(count: int) -> None:
    """Set the number of threads of the CPU kernels. Results do not depend on it.

    A build without OpenMP, and a forked child process, stay on one thread.
    """
    global _chosen
    if not 1 <= operator.index(count) <= 1024:
        raise ValueError(f"The number of threads must be from 1 to 1024, not {count}.")
    _chosen = operator.index(count)


def default_threads(root: Path = Path("/")) -> int:
    """OMP_NUM_THREADS if it is set, or else the processors that this process can really use."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return min(int(asked), 1024)
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return min([affinity or os.cpu_count() or 1, *_quotas(root)])


def _quotas(root: Path) -> list[int]:
    """The CPU limits, in processors, of this process's control groups and their ancestors."""
    mount = root / "sys/fs/cgroup"
    groups = [Path(line.split(":")[-1].lstrip("/")) for line in _words(root / "proc/self/cgroup")]
    limits = []
    for group in {Path(), *groups, *(parent for own in groups for parent in own.parents)}:
        legacy = mount / "cpu" / group
        version_1 = _words(legacy / "cpu.cfs_quota_us") + _words(legacy / "cpu.cfs_period_us")
        for words in (_words(mount / group / "cpu.max"), version_1):
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                limits.append(math.ceil(int(words[0]) / int(words[1])))
    return limits


def _words(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").split()
    except OSError:
        return []


def _after_fork() -> None:
    """OpenMP's threads do not survive a fork, and the child would wait for them for ever."""
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
