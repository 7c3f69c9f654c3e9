"""Training runs that several test files, and the processes that they start, share."""

import numpy as np

import edu_optim as eo
from edu_optim import nn, optim, schedules

DIGITS = eo.datasets.digits()
cross_entropy = nn.functional.cross_entropy


def everything_on(seed=0, update="direct"):
    """bf16, stochastic rounding, dropout, a schedule, and a scaler that changes often."""
    eo.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 10))
    opt = optim.AdamW(
        model.bfloat16().parameters(),
        lr=schedules.ExponentialDecay(0.01, 3, 0.9),
        precision=eo.Precision(update=update, rounding="stochastic"),
    )
    return model, opt, optim.GradScaler(growth_interval=3)


def take_steps(model, opt, scaler, count):
    for _ in range(count):
        rows = eo.randint(1437, (16,)).numpy()
        opt.zero_grad()
        with eo.autocast(eo.bfloat16, "stochastic"):
            loss = cross_entropy(model(DIGITS.x_train[rows]), DIGITS.y_train[rows])
        scaler.scale(loss).backward()
        scaler.step(opt)
        scaler.update()


def fit_everything(model, opt, scaler, data=None, **options):
    """Seven steps an epoch, the last with a short batch."""
    return eo.fit(
        model,
        opt,
        data or (DIGITS.x_train[:200], DIGITS.y_train[:200]),
        cross_entropy,
        batch_size=16,
        accumulate=2,
        clip_norm=1.0,
        autocast=eo.autocast(eo.bfloat16, "stochastic"),
        scaler=scaler,
        validation=(DIGITS.x_test[:40], DIGITS.y_test[:40]),
        **options,
    )


def frozen(value):
    """A nested value, or a state_dict(), in a form in which == compares every bit."""
    if hasattr(value, "state_dict"):
        return frozen(value.state_dict())
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(frozen, value))
    if isinstance(value, np.ndarray | np.generic | eo.Tensor):
        return type(value).__name__, str(value.dtype), value.shape, np.asarray(value).tobytes()
    return repr(value)


def generator_state():
    return eo.formats.generator().bit_generator.state
