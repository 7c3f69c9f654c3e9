"""One step, on plain arrays: plan, run, commit. It knows no tensors and no optimizers."""

from .commit import commit, run
from .observers import Observer
from .plan import Group, Plan, plan_step

__all__ = ["Group", "Observer", "Plan", "commit", "plan_step", "run"]
