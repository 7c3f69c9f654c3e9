"""One step of training, and one pass of validation."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from ..autograd import Tensor, enable_grad, no_grad, widened
from ..nn import Module
from ..nn.utils import clip_grad_norm_, clip_grad_value_
from ..optim import LBFGS, GradScaler, Optimizer
from ..optim.optimizer import parameters_of
from ..optim.scaling import forget_step, has_overflowed
from .batches import Batch


class NotFinite(Exception):
    """Its message says what is not."""


def needs_closure(optimizer: Optimizer) -> bool:
    """Whether the optimizer evaluates the loss itself, as L-BFGS does."""
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    is_required = closure is not None and closure.default is closure.empty
    return is_required or isinstance(optimizer, LBFGS)


@dataclass
class Learner:
    """A model with all that it takes to improve it."""

    model: Callable[..., Any]
    optimizer: Optimizer
    loss: Callable[[Any, Tensor], Tensor]
    autocast: AbstractContextManager[None]
    scaler: GradScaler | None
    clip_norm: float | None
    clip_value: float | None
    uses_closure: bool

    def backward(self, batches: list[Batch], is_trial: bool = False) -> Tensor:
        """Leave the gradient of the mean loss over all examples of `batches`, and return it.

        Only a line search's trial may have a loss that is not finite.
        """
        self.optimizer.zero_grad()
        examples, mean = sum(len(batch[-1]) for batch in batches), 0.0
        for *inputs, target in batches:
            with enable_grad():
                with self.autocast:
                    loss = self._loss(self.model(*inputs), target)
                if not (is_trial or math.isfinite(loss.item())):
                    raise NotFinite(f"The loss is {loss.item()}")
                if len(batches) > 1:
                    loss = widened(loss) * (len(target) / examples)
                (self.scaler.scale(loss) if self.scaler else loss).backward()
            mean += loss.item()
        return Tensor(mean, "float64")

    def update(self, batches: list[Batch], loss: Tensor) -> dict[str, float]:
        """Unscale, clip and step. Returns what there is to record."""
        optimizer, scaler = self.optimizer, self.scaler
        row = {"loss": loss.item()}
        if isinstance(lr := optimizer.param_groups[0].get("lr"), int | float):
            row["lr"] = lr
        if self.uses_closure:  # its first call is for the gradients that are there already
            ready = [loss]
            optimizer.step(lambda: ready.pop() if ready else self.backward(batches, is_trial=True))
        elif scaler is None or not scaler.is_enabled():
            row |= self._clip()
            optimizer.step()
        else:
            scaler.unscale_(optimizer)
            if not has_overflowed(scaler, optimizer):
                row |= self._clip()
            row |= {"scale": scaler.get_scale(), "skipped": not scaler.step(optimizer)}
            scaler.update()
        return row

    def tidy(self) -> None:
        """Leave nothing of a step behind, even of one that failed halfway."""
        self.optimizer.zero_grad()
        if self.scaler is not None:
            forget_step(self.scaler)

    def validate(
        self, batches: Iterable[Batch], metrics: Mapping[str, Callable[..., Any]]
    ) -> dict[str, float]:
        """The loss and each metric, as means over all examples."""
        measures = {"loss": self._loss, **metrics}
        sums, examples = dict.fromkeys(measures, 0.0), 0
        with no_grad(), self.mode(training=False), self.autocast:
            for *inputs, target in batches:
                outputs = self.model(*inputs)
                for name, measure in measures.items():
                    sums[name] += float(measure(outputs, target)) * len(target)
                examples += len(target)
        if not examples:
            raise ValueError("validation gave no batches. It must be possible to iterate it again.")
        return {f"val_{name}": total / examples for name, total in sums.items()}

    @contextmanager
    def mode(self, training: bool) -> Iterator[None]:
        """Put the model in training or evaluation mode, and afterwards back as it was."""
        modules = list(self.model.modules()) if isinstance(self.model, Module) else []
        before = [module.training for module in modules]
        try:
            if modules:
                modules[0].train(training)
            yield
        finally:
            for module, was_training in zip(modules, before, strict=True):
                module.training = was_training

    def _loss(self, outputs: Any, target: Tensor) -> Tensor:
        loss = self.loss(outputs, target)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise TypeError(
                f"loss(outputs, targets) must return a Tensor with one number, not {loss!r:.60}. "
                "End it with .mean(), and pass an instance if it is a class."
            )
        return loss

    def _clip(self) -> dict[str, float]:
        params, row = parameters_of(self.optimizer), {}
        if self.clip_norm is not None:
            try:
                row["grad_norm"] = clip_grad_norm_(params, self.clip_norm, 2, True).item()
            except RuntimeError as error:
                raise NotFinite(str(error).partition(",")[0]) from None
        if self.clip_value is not None:
            clip_grad_value_(params, self.clip_value)
        return row
