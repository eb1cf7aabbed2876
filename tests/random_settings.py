"""Random combinations of the settings, each known by its seed."""

import random
from dataclasses import replace

import numpy as np
from custom import deep_net

from ddtorch import Experiment, InputError, models, solvers
from ddtorch.data import Arrays, Digits, Gaussian, Wave
from ddtorch.sweeps.plan import plan

_OPTIMIZERS = [
    *[("SGD", None)] * 6,
    *[("SGD", {"weight_decay": 0.1}), ("SGD", {"momentum": 0.5, "nesterov": True})],
    *[("SGD", {"momentum": 0.7, "dampening": 0.3}), ("Adam", {"amsgrad": True})],
    *[(name, None) for name in ("Adam", "AdamW", "RMSprop", "Adagrad", "NAdam", "Adafactor")],
    *[("LBFGS", {"max_iter": 2}), ("torch.optim.SGD", None)],
]
_SCHEDULES = [
    ("StepLR", {"step_size": 2}),
    ("ExponentialLR", {"gamma": 0.8}),
    ("LinearLR", {"total_iters": 3}),
    ("CosineAnnealingLR", {"T_max": 2}),
    ("CosineAnnealingLR", {"T_max": 5, "eta_min": 0.001}),
    ("OneCycleLR", {"max_lr": 0.01, "total_steps": 200}),
    ("ReduceLROnPlateau", {"patience": 0, "threshold": 0.1}),
]


class _Dice(random.Random):
    def pick(self, *options):
        return self.choice(options)

    def sometimes(self, chance, **options):
        """Each key, with this chance, at one of its values."""
        return {key: self.choice(own) for key, own in options.items() if self.random() < chance}


def _arrays(dice, n, classes):
    rng = np.random.default_rng(dice.randrange(100))
    x = rng.standard_normal((90, 6))
    y = x @ rng.standard_normal((6, dice.pick(2, 3))) + 0.5 * rng.standard_normal((90, 1))
    x[40:50] = x[:10] if dice.random() < 0.3 else x[40:50]
    x, y = dice.pick((x, y), (3 * x + 10, 50 * y + 500))
    y = y.argmax(1) if classes else dice.pick(y, y[:, 0])
    return Arrays(x[:60], y[:60], x[60:], y[60:], n=n)


def _data(dice, model):
    n, classes = dice.pick(12, 20, 33), model.loss == "cross_entropy" or dice.random() < 0.3
    if isinstance(model, models.Legendre):
        return Wave(n=n, n_test=31)
    if isinstance(model, models.CNN) or (classes and dice.random() < 0.4):
        moved = dice.sometimes(0.3 * model.takes_augmentation, augment=[True])
        return Digits(n=n, n_test=30, **moved, **dice.sometimes(0.3, pairs=[True]))
    if dice.random() < 0.35:
        return _arrays(dice, n, classes)
    if not classes and dice.random() < 0.15:
        return Wave(n=n, n_test=31)
    law = dice.sometimes(0.25, covariance=["autoregressive"], noise_var=[0, 1], label_noise=[0.2])
    law |= {"task": "classification"} if classes else dice.sometimes(0.3, targets=[2])
    return Gaussian(n=n, dim=dice.pick(5, 40), n_test=30, **law)


def _model(dice):
    """With the widths that suit it. Networks are float64, so that rounding hides nothing."""
    keys, unit = dice.sometimes(0.35, loss=["cross_entropy"]), {"activation": ["relu", "tanh"]}
    own = {**unit, "output_scale": [0.5, 4], "network": [{"_target_": deep_net}]}
    wide = [4, 10, 20, 45]
    return dice.pick(
        *[(models.Linear(**keys), [3, 5, 20, 40])] * 2,
        *[(models.RFF(**keys), wide)] * 2,
        (models.ReLU(**keys, **dice.sometimes(0.4, bias=[True, False])), wide),
        (models.Frozen(**keys, **dice.sometimes(0.5, **unit)), wide),
        (models.Legendre(), [3, 6, 10]),
        (models.Kernel(**keys, kernel=dice.pick("gaussian", "laplace", "relu", "ntk")), [1]),
        (models.NTK(**keys, **dice.sometimes(0.25, **own)), [2, 3, 8]),
        *[(models.MLP(dtype="float64", **keys, **dice.sometimes(0.25, **own)), [2, 3, 9])] * 2,
        (models.CNN(dtype="float64", **dice.sometimes(0.3, loss=["squared"])), [1, 2]),
    )


def _descent(dice, kind):
    if kind is solvers.GD and dice.random() < 0.3:
        keys = dice.sometimes(0.6, epochs=[1, 6, 10**6]) | dice.sometimes(0.25, keep=["best"])
        return kind(**keys, leap=True)
    optimizer, options = dice.choice(_OPTIMIZERS)
    keys = {"optimizer": optimizer, "optimizer_options": options, "epochs": dice.pick(1, 4, 7)}
    keys |= dice.sometimes(0.3, lr=[0.002]) | dice.sometimes(0.3, logs=[0, 2])
    keys |= dice.sometimes(0.25, keep=["best"])
    if optimizer == "SGD" and not options:
        keys |= dice.sometimes(0.4, momentum=[0, 0.5, 0.9])
    if dice.random() < 0.35:
        keys["schedule"], keys["schedule_options"] = dice.choice(_SCHEDULES)
        keys |= dice.sometimes(0.25, schedule_interval=["step"])
    if kind is solvers.SGD:
        return kind(batch_size=dice.pick(None, 2, 5, 8, 16), **keys)
    return kind(**keys, **dice.sometimes(0.3, leap=[False]))


def _solver(dice):
    kind = dice.pick(
        *[solvers.SGD] * 4, *[solvers.GD] * 3, *[solvers.Exact] * 2, solvers.CoCoA, solvers.LMMSE
    )
    if kind is solvers.CoCoA:
        faults = {"dropout": [0.3], "local": ["coordinate", "sgd"], "message_noise": [0.01]}
        return kind(rounds=dice.pick(1, 4, 9), **dice.sometimes(0.25, **faults))
    if kind is solvers.LMMSE:
        return kind(prior=dice.pick(1.0, 0.1), noise_var=0.5)
    return kind() if kind is solvers.Exact else _descent(dice, kind)


def _drawn(dice):
    (model, widths), solver = _model(dice), _solver(dice)
    keys = dice.sometimes(0.4, ridge=[0.01, 1, 5, "loo"], seed=[1, 7])
    keys |= dice.sometimes(0.3, intercept=[True], trials=[2, 3])
    keys |= dice.sometimes(0.15, fake_features=[3, 25], ensemble=[2], tasks=[2, 3], loo=[True])
    if isinstance(solver, solvers.CoCoA):
        keys["partitions"] = dice.pick(1, 2, 3)
    data, width = _data(dice, model), dice.choice(widths)
    data = replace(data, **dice.sometimes(0.15, n_val=[7, 40]))
    if isinstance(data, Wave) and not isinstance(model, models.Legendre | models.MLP):
        # Smooth features of one input are singular up to rounding, which would decide the fit.
        keys["ridge"] = keys.get("ridge", 0.01)
    experiment = Experiment(model=model, data=data, solver=solver, width=width, **keys)
    others = {"data__n": [10, 26], "width": widths, "ridge": [0, 0.1, 2]}
    axis = dice.choice([*others])
    own = experiment.data.n if axis == "data__n" else getattr(experiment, axis)
    axes = {axis: list(dict.fromkeys([own, *others[axis]]))}
    for value in axes[axis]:
        data = replace(experiment.data, n=value) if axis == "data__n" else experiment.data
        changed = {} if axis == "data__n" else {axis: value}
        plan([replace(experiment, data=data, **changed).resolve()])
    return experiment, axes


def random_experiment(seed):
    """An experiment that is not refused, and a key with values to sweep around its own."""
    dice = _Dice(seed)
    while True:
        try:
            return _drawn(dice)
        except InputError:
            continue
