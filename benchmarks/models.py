"""Every model under every solver that fits it, against a plain loop on the same draws."""

from dataclasses import replace
from functools import partial

import lightning
import numpy as np
import torch
from sklearn.ensemble import AdaBoostClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks import peers
from benchmarks.harness import Entry, Race, command
from ddtorch import Experiment, models, solvers, sweep
from ddtorch.cli.help import keys
from ddtorch.data import MNIST, Digits, Gaussian, Wave
from ddtorch.job import Job


def ours(experiment, widths):
    def job():
        rows = sweep(experiment, width=widths)
        return dict(zip(rows.width, rows.test_mse, strict=True))

    return Entry(lambda: job)


def peer(method, experiment, widths, every=1):
    some = list(widths)[every // 2 :: every]
    points = [replace(experiment, width=width).resolve() for width in some]
    return Entry(lambda: partial(method, points), len(widths) / len(some))


def features(point):
    """Sampled data and unscaled features, built once at the peer's widest point."""
    design = Job([point], (0,)).design()
    test_targets = design.problem.test[1].clone()
    if design.offset is not None:
        test_targets = (test_targets - design.offset).reshape(1, -1, design.y.shape[2])
    return [
        part[0].numpy()
        for part in (design.train.whole(), design.y, design.test.whole(), test_targets)
    ]


def each_width(fit):
    def method(points):
        nested = points[0].model.nested
        widest, errors = features(points[-1]) if nested else None, {}
        for point in points:
            A, y, T, t = widest or features(point)
            A, T = A[:, : point.params] * point.scale, T[:, : point.params] * point.scale
            errors[point.width] = (
                peers.mse(T @ fit(point, A, y) - t) * len(t) / point.source.test_rows
            )
        return errors

    return method


def gram_loop(points):
    if not points[0].model.nested:
        return {
            p.width: peers.gram_loop(*features(p), [p.params])[p.params] * (p.model.rows(p) / p.n)
            for p in points
        }
    ridge, widths = points[0].solver.penalty(points[0]), [point.width for point in points]
    return peers.gram_loop(*features(points[-1]), widths, ridge, scaled=points[-1].scale != 1)


def batches(point, rows):
    driver = point.solver.driver(Job([point], (0,)), rows, None, None)
    if driver.batch_size >= rows:
        return [slice(None)] * point.solver.epochs
    return [
        b
        for epoch in range(point.solver.epochs)
        for b in driver.order(epoch)[0].split(driver.batch_size)
    ]


def stepped(point, A, y):
    layer = torch.nn.Linear(A.shape[1], y.shape[1], bias=False, dtype=torch.float64)
    torch.nn.init.zeros_(layer.weight)
    optimizer = torch.optim.SGD(layer.parameters(), point.solver.lr * len(A) / point.n)
    peers.descend(layer, optimizer, torch.as_tensor(A), torch.as_tensor(y), batches(point, len(A)))
    return layer.weight.detach().T.numpy()


def nesterov(point, A, y):
    """Until it is within 1e-6 of the minimum-norm solution, with the best step and momentum."""
    A, y = torch.as_tensor(A), torch.as_tensor(y)
    exact, values = torch.linalg.pinv(A) @ y, torch.linalg.svdvals(A)
    momentum = float((values[0] - values[-1]) / (values[0] + values[-1]))
    x = torch.zeros_like(exact, requires_grad=True)
    optimizer = torch.optim.SGD([x], float(len(A) / 2 / values[0] ** 2), momentum, nesterov=True)
    while (x - exact).norm() > 1e-6 * exact.norm():
        peers.descend(lambda rows: rows @ x, optimizer, A, y, [slice(None)] * 50)
    return x.detach().numpy()


class Stock(lightning.LightningModule):
    def __init__(self, net, optimizer):
        super().__init__()
        self.net, self.given = net, optimizer

    def training_step(self, batch):
        return (self.net(batch[0]) - batch[1]).square().sum(1).mean()

    def configure_optimizers(self):
        return self.given


def under_lightning(net, optimizer, x, y, order):
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=1, enable_model_summary=False, **options)
    trainer.fit(Stock(net, optimizer), ((x[rows], y[rows]) for rows in order))


def nets(points, train=peers.descend):
    job = Job(points, (0,))
    problem, errors = job.problem(), {}
    centre, y = problem.inputs.whole()[0].mean(0), problem.targets[0].float()
    x, x_test = ((rows[0] - centre).float() for rows in (problem.inputs.whole(), problem.test[0]))
    for point in points:
        net = point.model.build(job.draws, point.width, x.shape[1], 10).float()
        train(
            net,
            torch.optim.SGD(net.parameters(), point.solver.lr, 0.95),
            x,
            y,
            batches(point, len(x)),
        )
        errors[point.width] = peers.mse(net(x_test).detach() - problem.test[1][0])
    return errors


def trees(points):
    problem, errors = Job(points, (0,)).problem(), {}
    x, y, x_test, y_test = (
        part[0].numpy() for part in (problem.inputs.whole(), problem.targets, *problem.test)
    )
    for point in points:
        leaves, count = point.model.size(point)
        limits = {
            "max_features": "sqrt",
            "max_leaf_nodes": leaves,
            "random_state": np.random.RandomState(0),
        }
        if isinstance(point.model, models.Forest):
            jobs = torch.get_num_threads()
            predicted = (
                RandomForestRegressor(count, bootstrap=False, n_jobs=jobs, **limits)
                .fit(x, y)
                .predict(x_test)
            )
        elif isinstance(point.model, models.Boosting):
            residual, predicted = y, 0
            for _ in range(count):
                tree = DecisionTreeRegressor(**limits).fit(x, residual)
                residual, predicted = (
                    residual - 0.85 * tree.predict(x),
                    predicted + 0.85 * tree.predict(x_test),
                )
        else:
            boosted = AdaBoostClassifier(
                DecisionTreeClassifier(max_depth=1, max_features="sqrt"),
                n_estimators=count,
                random_state=0,
            )
            predicted = boosted.fit(x, y.argmax(1)).decision_function(x_test) * 0.9 + 0.1
        errors[point.width] = peers.mse(predicted - y_test)
    return errors


LSTSQ = each_width(lambda point, A, y: np.linalg.lstsq(A, y)[0])
COCOA = each_width(lambda point, A, y: peers.cocoa(A, y, point.partitions, point.solver.rounds))
LINEAR = {  # the model, its data, the widths, and a stable step
    "linear": (models.Linear(), Digits(n=900), range(8, 65, 8), 0.05),
    "legendre": (models.Legendre(), Wave(n=600), range(5, 41, 5), 0.2),
    "rff": (models.RFF(), Digits(n=350), range(150, 1201, 150), 1.0),
    "relu": (
        models.ReLU(),
        Gaussian(n=150, dim=30, targets=40, n_test=500),
        range(400, 3201, 400),
        0.5,
    ),
    "frozen": (models.Frozen(), Digits(n=1200), range(30, 241, 30), 0.05),
    "ntk": (models.NTK(), Digits(n=50, n_test=100), range(12, 41, 4), 0.02),
}


def pairs():
    """(experiment, widths, peers, tolerance) for every model and solver."""
    for name, (model, data, widths, lr) in LINEAR.items():
        base = Experiment(model=model, data=data, theory=False)
        yield (
            replace(base, solver=solvers.Exact()),
            widths,
            {"Gram loop": gram_loop, "lstsq loop": LSTSQ},
            1e-6,
        )
        if model.nested:
            yield (
                replace(base, solver=solvers.LMMSE(noise_var=0.1)),
                widths,
                {"Gram loop": gram_loop},
                1e-6,
            )
        yield (
            replace(base, solver=solvers.GD(lr=lr, epochs=500, logs=0)),
            widths,
            {"torch loop": each_width(stepped)},
            1e-6,
        )
        sgd = solvers.SGD(lr=lr / (10 if name == "ntk" else 2), epochs=50, batch_size=50, logs=0)
        yield replace(base, solver=sgd), widths, {"torch loop": each_width(stepped)}, 1e-6
        cocoa = solvers.CoCoA(rounds=1000, tolerance=0, logs=0)
        yield replace(base, solver=cocoa, partitions=4), widths, {"cached loop": COCOA}, 1e-6
    for solver in (
        solvers.SGD(lr=0.01, epochs=100, logs=0),
        solvers.GD(lr=0.01, epochs=300, logs=0),
    ):
        yield (
            Experiment(model=models.MLP(), solver=solver),
            range(8, 65, 8),
            {"torch loop": nets},
            1e-3,
        )
    for model, step in ((models.Forest(), 3000), (models.Boosting(), 200), (models.AdaBoost(), 25)):
        yield Experiment(model=model), range(step, 8 * step + 1, step), {"scikit-learn": trees}, 0.3


def typed(experiment):
    """The experiment as a command line."""
    point = replace(experiment, width=4).resolve()
    defaults = {
        key: default
        for part in (point.model, point.data, point.solver)
        for key, (default, _) in keys(type(part)).items()
    }
    wanted = {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in point.identity.items()
        if value is not None
    }
    own = [
        f"{key}={value}"
        for key, value in wanted.items()
        if key in ("model", "data", "solver", "partitions", "theory")
        or defaults.get(key, value) != value
    ]
    return " ".join(own + ["solver.logs=0"] * hasattr(point.solver, "logs"))


def _name(experiment):
    point = replace(experiment, width=4).resolve()
    return f"{point.model.label()} × {point.solver.label()}"


def python_races():
    for experiment, widths, methods, tolerance in pairs():
        for label, some, target in (("one fit", widths[-1:], 1), ("8 widths", widths, 2)):
            every = 2 if len(some) > 1 and "Gram loop" not in methods else 1
            rivals = {
                name: peer(method, experiment, some, every) for name, method in methods.items()
            }
            yield Race(
                f"{_name(experiment)}, {label}", ours(experiment, some), rivals, target, tolerance
            )


def command_races():
    for experiment, widths, _, _ in pairs():
        line, name = typed(experiment), _name(experiment)
        yield Race(f"{name}, single run", command(f"{line} width={widths[-1]}"), target=None)
        yield Race(
            f"{name}, multirun",
            command(f"-m {line} width={','.join(map(str, widths))}"),
            target=None,
        )


def fake_feature_trials(method, trials):
    experiment = Experiment(data=Gaussian(dim=50), solver=solvers.Exact(), trials=trials)

    def loop():
        errors = {}
        for trial in range(trials):
            design = Job(
                [replace(experiment, fake_features=f).resolve() for f in (0, 299)], (trial,)
            ).design()
            A, y = design.train.whole()[0].numpy(), design.y[0].numpy()
            truth = np.pad(design.truth.coefficients[0].numpy(), ((0, 299), (0, 0)))
            for p in range(50, 350):
                errors[p - 50, trial] = (
                    (np.linalg.lstsq(A[:, :p], y)[0] - truth[:p]) ** 2
                ).sum() + 0.1
        return errors

    def batched():
        return (
            sweep(experiment, fake_features=range(300))
            .set_index(["fake_features", "trial"])
            .test_mse
        )

    return Entry(lambda: loop if method == "loop" else batched, 200 / trials)


def cocoa_trials(method, trials):
    experiment = Experiment(
        data=Gaussian(n=20, dim=64), solver=solvers.CoCoA(rounds=100, tolerance=0), trials=trials
    )

    def loop():
        problem, errors = Job([experiment.resolve()], tuple(range(trials))).problem(), {}
        for trial, (A, y, x) in enumerate(
            zip(problem.inputs.whole(), problem.targets, problem.truth.coefficients, strict=True)
        ):
            for nodes in (2, 4, 8):
                errors[nodes, trial] = (
                    (peers.cocoa(A.numpy(), y.numpy(), nodes, 100) - x.numpy()) ** 2
                ).sum() + 0.1
        return errors

    def batched():
        return sweep(experiment, partitions=[2, 4, 8]).set_index(["partitions", "trial"]).test_mse

    return Entry(lambda: loop if method == "loop" else batched, 500 / trials)


def targets():
    rff = Experiment(model=models.RFF(), data=Digits(n=300))
    yield Race(
        "gd to 1e-6, rff on 300 digits",
        ours(rff, [600]),
        {"Nesterov loop": peer(each_width(nesterov), rff, [600])},
        10,
        1e-5,
    )
    yield Race(
        "200 trials × 300 fake-feature counts",
        fake_feature_trials("batched", 200),
        {"lstsq loop": fake_feature_trials("loop", 2)},
        30,
    )
    yield Race(
        "CoCoA, 500 small trials × 3 partitions",
        cocoa_trials("batched", 500),
        {"cached loop": cocoa_trials("loop", 50)},
    )
    widths = np.linspace(2, 200, 20).round().astype(int).tolist()
    spread = [*range(2, 7), *np.geomspace(8, 200, 15).round().astype(int).tolist()]
    solver = solvers.SGD(lr=0.002, batch_size=128, epochs=25, logs=0)
    mnist = Experiment(model=models.MLP(), data=MNIST(n=1024, n_test=1000), solver=solver)
    digits = Experiment(model=models.MLP(), data=Digits(n=1024), solver=solver)
    for label, some in (("evenly spaced", widths), ("log-spaced", spread)):
        yield Race(
            f"20 nets on MNIST, {label}",
            ours(mnist, some),
            {"torch loop": peer(nets, mnist, some)},
            2,
            1e-3,
        )
        stock = peer(partial(nets, train=under_lightning), mnist, some, 3)
        yield Race(
            f"20 nets on MNIST, {label}", ours(mnist, some), {"a Trainer for each": stock}, 4, 1e-3
        )
        yield Race(
            f"20 nets on digits, {label}",
            ours(digits, some),
            {"torch loop": peer(nets, digits, some)},
            4,
            1e-3,
        )
    forest = Experiment(model=models.Forest(), data=MNIST(n=2000, n_test=2000))
    sizes = [10, 30, 100, 300, 1000, *range(2000, 40_001, 2000)]
    yield Race(
        "forest sweep, 25 sizes",
        ours(forest, sizes),
        {"refitting": peer(trees, forest, sizes)},
        5,
        0.3,
    )
