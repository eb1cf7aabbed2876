"""Every model × solver, on every shape, through every interface."""

from dataclasses import fields, replace
from functools import cache
from itertools import product

from benchmarks import loops, peers, stock_hydra
from benchmarks.harness import Entry, Race, command, imported, process
from benchmarks.inputs import SHAPES, Synthetic
from ddtorch import Experiment, models, solvers
from ddtorch.models.trees import Ensemble

MODELS = {
    kind.label(): kind()
    for kind in (
        models.Linear,
        models.Legendre,
        models.RFF,
        models.ReLU,
        models.Frozen,
        models.NTK,
        models.MLP,
        models.Forest,
        models.Boosting,
        models.AdaBoost,
    )
}
INTERFACES = ("Python, one fit", "Python, sweep", "single run", "multirun")
WIDTHS = 15
_EVERY = 5  # a loop that shares nothing runs widths 3, 8 and 13, whose mean is that of all


def sized(model, shape):
    """The data of this shape as the model can take it, and the widths to sweep."""
    n, widest, dim, outputs, repeats = shape
    classes = isinstance(model, models.AdaBoost)
    match model:
        case models.Linear():
            dim = widest
        case models.Legendre():
            dim = 1
        case models.NTK() | models.MLP():
            widest //= dim + 1 + outputs
            if isinstance(model, models.NTK):  # it has a row for each sample and output
                n, repeats = max(n // outputs, 12), repeats // outputs
        case models.Forest():
            widest = n * (WIDTHS if n < 5000 else 3)
        case Ensemble():
            widest = 3 * WIDTHS * (1 if classes else model.leaves)
    data = Synthetic(
        n=n, dim=dim, targets=max(outputs, 1 + classes), repeats=repeats, classes=classes
    )
    step = max(1, widest // WIDTHS)
    return data, range(step, WIDTHS * step + 1, step)


def stable_step(model, params):
    """For any batch, on these features."""
    return 0.25 / params / model.scale(params) ** 2


def _solvers(model, params):
    """Each solver that fits the model, with its peers and how closely they must agree."""
    if isinstance(model, Ensemble):  # other random splits than the peer's
        yield solvers.Grow(), {"scikit-learn": loops.trees}, 0.3
        return
    if isinstance(model, models.MLP):  # float32
        yield solvers.GD(lr=0.002, epochs=100), {"torch loop": loops.nets}, 1e-3
        yield solvers.SGD(lr=0.002, epochs=20), {"torch loop": loops.nets}, 1e-3
        return

    def direct(solve):
        return loops.each_width(lambda point, A, y: solve(A, y, point.solver.penalty(point)))

    by_gram = {"Gram loop": loops.gram_loop, "Ridge loop": direct(peers.ridge)}
    yield solvers.Exact(), by_gram | {"gelsy loop": direct(peers.gelsy)}, 1e-6
    yield solvers.LMMSE(noise_var=0.1), by_gram, 1e-6
    lr = stable_step(model, params)
    stepped = {"NumPy loop": loops.each_width(loops.stepped)}
    yield solvers.GD(lr=lr, epochs=500), stepped, 1e-6
    yield solvers.SGD(lr=lr, epochs=30), stepped, 1e-6
    rounds = solvers.CoCoA(rounds=500, tolerance=0)
    cached = loops.each_width(lambda point, A, y: peers.cocoa(A, y, 4, rounds.rounds))
    yield rounds, {"cached loop": cached}, 1e-6


def _typed(experiment, widths):
    """The sweep as a command line."""
    model, data, solver = experiment.model, experiment.data, experiment.solver
    words = [f"model={model.label()} data._target_={data.label()} solver={solver.label()}"]
    for part in (data, solver, experiment):
        changed = {f.name: v for f in fields(part) if (v := getattr(part, f.name)) != f.default}
        words += [
            f"{part.prefix}{name}={value}"
            for name, value in changed.items()
            if isinstance(value, int | float)
        ]
    return " ".join([*words, f"width={','.join(map(str, widths))}", "-m" * (len(widths) > 1)])


@cache
def _hydra(jobs):
    return Entry(lambda: lambda: stock_hydra.with_files(jobs), seconds=3)


@cache
def _hydra_process(jobs, first):
    return process("-c", f"{first}; from benchmarks import stock_hydra as s; s.with_files({jobs})")


def _jobs(model, shape):
    """For each solver, a race in Python for one fit and for a sweep, with its command line."""
    data, widths = sized(model, SHAPES[shape])
    base = Experiment(model=model, data=data)
    params = replace(base, width=widths[-1]).resolve().params
    for solver, methods, tolerance in _solvers(model, params):
        nodes = 4 if isinstance(solver, solvers.CoCoA) else 1
        experiment = replace(base, solver=solver, partitions=nodes)
        for some, target in ((widths[-1:], 1), (widths, 2)):
            rivals = {}
            for label, method in methods.items():
                every = 1 if len(some) == 1 or method is loops.gram_loop else _EVERY
                rivals[label] = loops.peer(method, experiment, some, every, seconds=0.1)
            ours = loops.ours(experiment, some, seconds=0.2)
            race = Race(f"{solver.label()}, {shape}", ours, rivals, target, tolerance)
            yield race, _typed(experiment, some), len(some)


def races():
    for (label, model), shape in product(MODELS.items(), SHAPES):
        for race, line, count in _jobs(model, shape):
            called, typed = INTERFACES[count > 1 :: 2]
            name, ours = f"{label} × {race.name}", imported(line, seconds=0.3)
            yield replace(race, name=f"{name}: {called}")
            yield replace(race, name=f"{name}: {typed}", ours=ours, around=_hydra(count))


def processes():
    """The commands with their imports. The peer loads only the libraries that it needs."""
    for model, first in (
        ("rff", "pass"),
        ("mlp", "import torch; torch.optim.SGD([torch.zeros(1)])"),
        ("forest", "import sklearn.ensemble"),
    ):
        for race, line, count in _jobs(MODELS[model], "large"):
            if not race.name.startswith("lmmse"):
                yield replace(
                    race,
                    name=f"{model} × {race.name}: {INTERFACES[2 + (count > 1)]}, whole process",
                    ours=command(line),
                    tolerance=None,
                    around=_hydra_process(count, first),
                )
