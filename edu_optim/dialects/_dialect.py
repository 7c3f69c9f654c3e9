"""Dialect: a rule under another framework's names, arguments and defaults."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from ..common import limits
from ..optim import RuleOptimizer
from ..optim.methods.builtin import arguments
from ..optim.optimizer import Params
from ..optim.slots import Slots
from ..rules import Rule, tracer_of

# A framework's word for an option -> the rules' word for it
SYNONYMS = {
    "learning_rate": "lr",
    "epsilon": "eps",
    "beta_1": "beta1",
    "beta_2": "beta2",
    "b1": "beta1",
    "b2": "beta2",
    "alpha": "rho",
    "decay": "rho",
    "use_nesterov": "nesterov",
    "rescale_grad": "scale",
    "lamb_weight_decay": "weight_decay",
    "do_bias_correction": "bias_correction",
    "adam_w_mode": "decoupled_weight_decay",
}

_FLAGS = "bias_correction bias_correction_mu bias_correction_nu eps_in_sqrt always_adapt"
_LIMITS = limits.STANDARD | dict.fromkeys(_FLAGS.split(), limits.FLAG)
_LIMITS |= {
    "weight_decay": limits.optional(limits.NON_NEGATIVE),
    "momentum": limits.optional(limits.NON_NEGATIVE),
    "beta1": limits.BETA,
    "beta2": limits.BETA,
    "scale": limits.FINITE,
    "initial_scale": limits.NON_NEGATIVE,
    "threshold": limits.number(lambda x: x > 4, "a finite number above 4"),
}
LIMITS = _LIMITS | {word: _LIMITS[ours] for word, ours in SYNONYMS.items()}

# What to do without an argument that we do not support
CLIP = "Call nn.utils.clip_grad_norm_ or clip_grad_value_ before step()."
GROUP = "Put those parameters in a parameter group of their own."
STATE_FORMAT = "Pass precision=eo.Precision(state_dtype=...)."
LEAVE_OUT = "Leave it out."


class Dialect(RuleOptimizer):
    """A subclass is one row of a table: a signature, a rule, and what the framework fixes."""

    _framework: ClassVar[str]
    _formula: ClassVar[Rule]
    _fixed: ClassVar[Mapping[str, Any]] = {}  # options of the rule that are not arguments
    _unsupported: ClassVar[Mapping[str, tuple[Any, str]]] = {}  # name -> its default, and advice
    _counts_per_optimizer: ClassVar[bool] = True  # False: each parameter counts its own steps
    _limits: ClassVar[Mapping[str, limits.Limit]] = LIMITS

    def _build(self, params: Params, names: Mapping[str, Any]) -> None:
        """Set up the optimizer, from a constructor's `locals()`."""
        given = arguments(names)
        for key, value in names["common"].items():
            if key not in ("precision", "sparse"):
                self._refuse_unless_default(key, value)
                del given[key]
        given = {"lr" if key == "learning_rate" else key: value for key, value in given.items()}
        self._start(params, given)

    def _start(self, params: Params, given: dict[str, Any]) -> None:
        RuleOptimizer.__init__(self, params, self._formula, **given)

    def _refuse_unless_default(self, key: str, value: Any) -> None:
        if key not in self._unsupported:
            raise TypeError(f"{self._kind()} has no argument {key!r}.")
        default, advice = self._unsupported[key]
        if not (value is default or (type(value) is type(default) and value == default)):
            raise TypeError(f"{self._kind()} does not support {key}={value!r}. {advice}")

    def _kind(self) -> str:
        return f"{self._framework}.{type(self).__name__}"

    def _defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        return given

    def _rule_options(self, values: Mapping[str, Any]) -> dict[str, Any]:
        options = {**tracer_of(self.rule).options, **self._fixed}
        for key in self.defaults:
            options[SYNONYMS.get(key, key)] = 0 if values[key] is None else values[key]
        if "beta1" in options:
            options["betas"] = options["beta1"], options["beta2"]
        return {key: options[key] for key in tracer_of(self.rule).options}

    def _step_number(self, slots: Slots) -> int:
        return (self.steps if self._counts_per_optimizer else slots.step) + 1

    def _unknown_key(self, key: str, similar: list[str]) -> None:
        if key == "learning_rate":
            raise ValueError(f"In a parameter group, {self._kind()} calls the rate itself 'lr'.")
        if key in self._unsupported:
            _, advice = self._unsupported[key]
            raise ValueError(f"{self._kind()} does not support {key!r}. {advice}")
        super()._unknown_key(key, similar)
