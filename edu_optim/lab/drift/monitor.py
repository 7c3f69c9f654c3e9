"""DriftMonitor: a float64 shadow of any optimizer, and what the difference says."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ...autograd import Tensor
from ...formats import Precision
from ...optim import Optimizer, RuleOptimizer
from ..reading import check_count, choose, ratio
from ..tables import Table
from .copy_follower import CopyFollower
from .findings import Finding, diagnose
from .rule_follower import RuleFollower
from .track import Look, Sizes, Track

COLUMNS = ("step", "drift", "undelivered", "update_ulp", "underflow", "overflow")


class DriftMonitor:
    """Inside a `with` block, repeats each step of an optimizer in float64 on the same gradients.

    The run keeps its bits. Print the monitor for a table and the findings.

    Args:
        optimizer: Any of edu_optim's, your own subclass, or one from `interop.for_torch`.
        elements: Follow at most this many elements of each parameter; None follows all. An
            optimizer that is not an elementwise rule is always followed in full.
        every: Inspect one step in this many, and the first and the last. The shadow takes all.

    Attributes:
        steps: How many steps it has seen.

    >>> from edu_optim import lab
    >>> x = eo.Parameter([1.0], eo.bfloat16, name="x")
    >>> opt = optim.SGD([x], lr=0.001)
    >>> with lab.DriftMonitor(opt) as monitor:
    ...     for _ in range(100):
    ...         x.grad = [1.0]
    ...         opt.step()
    >>> [(f.kind, f.parameter, f.remedy) for f in monitor.findings]
    [('lost_updates', 'x', Precision(update='kahan'))]
    """

    def __init__(self, optimizer: Any, *, elements: int | None = 4096, every: int = 10) -> None:
        self._optimizer = getattr(optimizer, "_inner", optimizer)
        if not isinstance(self._optimizer, Optimizer):
            kind = type(optimizer)
            raise TypeError(
                f"DriftMonitor takes an edu_optim optimizer, not a {kind.__module__}."
                f"{kind.__name__}. For PyTorch's parameters, make one with interop.for_torch."
            )
        self._elements = None if elements is None else check_count("elements", elements)
        self._every = check_count("every", every)
        self.steps = 0
        self._tracks: dict[Tensor, Track] = {}
        self._looks: dict[str, list[Look]] = {}  # by name; they outlast a change of policy
        self._totals: list[tuple[float, ...]] = []
        self._stepped: set[str] = set()  # in the latest step
        self._unseen: dict[Track, None] = {}  # stepped since the last inspection
        self._count = -1  # the optimizer's own, at the latest step
        self._follower: Any = None
        self._watch: Watch | None = None

    def __enter__(self) -> Self:
        if self._watch is not None:
            raise RuntimeError("This monitor is running already. Use one `with` block at a time.")
        optimizer = self._optimizer
        if self._follower is None:
            is_rule = isinstance(optimizer, RuleOptimizer)
            self._follower = (RuleFollower if is_rule else CopyFollower)(self, optimizer)
        self._watch = Watch(optimizer, self._follower)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._watch is not None:
            self._watch.remove()
        self._watch = None
        self._inspect()

    @property
    def findings(self) -> list[Finding]:
        """What is wrong with the run so far. A healthy run has none."""
        self._inspect()
        with np.errstate(all="ignore"):
            return diagnose(list(self._tracks.values()))

    @property
    def history(self) -> dict[str, np.ndarray]:
        """These columns, for all parameters together, with a row for each inspected step.

        - `step`: Counted from the start of the block.
        - `drift`: The distance of the stored weights from the shadow, over the size of the weights.
        - `undelivered`: The norm of the actual change minus the intended one, over the norm of the
          intended one, since the start. A master copy or Kahan remainder counts as delivered.
        - `update_ulp`: The median update, over the gap between numbers at its weight.
        - `underflow`: The share of the nonzero gradients that are subnormal.
        - `overflow`: The share of the gradients that are infinite, NaN or saturated.
        """
        self._inspect()
        return _columns(self._totals)

    @property
    def parameters(self) -> dict[str, dict[str, np.ndarray]]:
        """For the name of each parameter, the columns of `history` for it alone."""
        self._inspect()
        return {
            name: _columns([_combined(look.step, [look], [1]) for look in looks])
            for name, looks in self._looks.items()
        }

    def table(self) -> Table:
        """The latest row of each parameter, with the findings below."""
        findings = self.findings
        rows = [
            {"parameter": track.name, "format": track.format.name}
            | dict(zip(COLUMNS[1:], _combined(0, track.looks[-1:], [1])[1:], strict=True))
            for track in self._tracks.values()
            if track.looks
        ]
        nothing = "No findings." if rows else "No step was taken inside the `with` block."
        return Table(rows, [*map(str, findings)] or [nothing])

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

    def _track(self, param: Tensor, precision: Precision | None, can_sample: bool) -> Track:
        """The books on a parameter that is about to be updated."""
        optimizer = self._optimizer
        track = self._tracks.get(param)
        if track is None or track.format is not param.dtype or track.precision is not precision:
            track = self._fitting_track(param, precision, can_sample)
        pushed_again = track.name in self._stepped and not optimizer._is_stepping
        if optimizer.steps != self._count or pushed_again:
            if self.steps == 1 or self.steps % self._every == 0:
                self._inspect()
            self.steps, self._count, self._stepped = self.steps + 1, optimizer.steps, set()
        self._tracks[param] = track
        self._stepped.add(track.name)
        self._unseen[track] = None
        return track

    def _fitting_track(self, param: Tensor, precision: Precision | None, can_sample: bool) -> Track:
        """A change of format or policy starts new books, so that a cure can show."""
        old = self._tracks.get(param)
        name = old.name if old else self._name(param)
        if old is None and name in self._looks:
            namesake = next(p for p, track in self._tracks.items() if track.name == name)
            if namesake not in set(self._optimizer._parameters()):  # pushed anew under its name
                old = self._tracks[param] = self._tracks.pop(namesake)
            else:
                name = f"{name} ({len(self._looks)})"
        fit = param.dtype, param.shape, precision
        if old and (old.format, old.param.shape, old.precision) == fit:
            old.param = param
            return old
        self._looks.setdefault(name, [])
        index = choose(param.numel(), self._elements if can_sample else None)
        return Track(param, name, index, precision)

    def _name(self, param: Tensor) -> str:
        position = 0
        for group in self._optimizer.param_groups:
            names = group.get("param_names") or [None] * len(group["params"])
            for member, name in zip(group["params"], names, strict=True):
                if member is param:
                    return name or getattr(param, "name", None) or f"parameter {position}"
                position += 1
        raise KeyError("This is not one of the optimizer's parameters.")

    @np.errstate(all="ignore")
    def _inspect(self) -> None:
        unseen = [track for track in self._unseen if track.steps]
        self._unseen = {}
        for track in unseen:
            track.look(self.steps)
            self._looks[track.name].append(track.looks[-1])
        if unseen:
            tracks = [track for track in self._tracks.values() if track.looks]
            counts = [track.param.numel() for track in tracks]
            self._totals.append(_combined(self.steps, [t.looks[-1] for t in tracks], counts))


class Watch:
    """Stands in front of one method of one optimizer. A copy of the optimizer is not watched."""

    def __init__(self, optimizer: Optimizer, follower: Any) -> None:
        self.optimizer, self.follower, self.name = optimizer, follower, follower.method
        self.previous = vars(optimizer).get(self.name)
        self.method = getattr(optimizer, self.name)
        functools.update_wrapper(self, self.method, updated=())
        setattr(optimizer, self.name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.follower is None:
            return self.method(*args, **kwargs)
        return self.follower(self.method, *args, **kwargs)

    def remove(self) -> None:
        self.follower = None  # in case something else now stands in front of us
        if vars(self.optimizer).get(self.name) is self:
            delattr(self.optimizer, self.name)
            if self.previous is not None:
                setattr(self.optimizer, self.name, self.previous)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (getattr(type(self.optimizer), self.name), self.optimizer)


def _combined(step: int, looks: Sequence[Look], counts: Sequence[int]) -> tuple[float, ...]:
    """One row of `COLUMNS`, from parameters with `counts` elements."""
    sizes = Sizes(*(math.hypot(*norms) for norms in zip(*(x.sizes for x in looks), strict=True)))
    order = np.argsort([look.update_ulp for look in looks])
    middle = order[np.searchsorted(np.cumsum(np.take(counts, order)), sum(counts) / 2)]
    return (
        step,
        ratio(sizes.apart, sizes.weights),
        ratio(sizes.missing, sizes.intended),
        looks[middle].update_ulp,
        ratio(sum(n * x.underflow for n, x in zip(counts, looks, strict=True)), sum(counts)),
        ratio(sum(n * x.overflow for n, x in zip(counts, looks, strict=True)), sum(counts)),
    )


def _columns(rows: Sequence[tuple[float, ...]]) -> dict[str, np.ndarray]:
    columns = dict(zip(COLUMNS, np.array(rows).reshape(-1, len(COLUMNS)).T, strict=True))
    return columns | {"step": columns["step"].astype(np.int64)}
