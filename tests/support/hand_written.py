"""Optimizers as a user would write them: one rule, and one class."""

import edu_optim as eo
from edu_optim import optim


@eo.rule
def heavy_ball(param, grad, velocity=0.0, *, lr, momentum=0.9):
    if momentum:
        grad = velocity = momentum * velocity + grad
    return param - lr * grad, velocity


class HandWritten(optim.Optimizer):
    """Momentum and decoupled decay, in tensor operations."""

    def __init__(self, params, lr, weight_decay=0.0, momentum=0.5):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})
        self.momentum = momentum

    def step(self, closure=None):
        loss = closure() if closure else None
        with eo.no_grad():
            for group in self.param_groups:
                for param in (p for p in group["params"] if p.grad is not None):
                    grad = param.grad
                    if isinstance(grad, eo.SparseGrad):
                        grad = eo.Tensor(grad.to_dense(param.shape))
                    velocity = self.state[param].setdefault("velocity", eo.zeros_like(param))
                    velocity.mul_(self.momentum).add_(grad)
                    param.mul_(1 - group["lr"] * group["weight_decay"])
                    param -= group["lr"] * velocity
        return loss
