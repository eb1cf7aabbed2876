"""The plain loops that stand in for each model and solver, on our own data and draws.

Each takes the points of a sweep, and returns the test MSE at each width.
"""

from dataclasses import replace
from functools import partial
from itertools import islice

import lightning
import numpy as np
import torch
from sklearn.ensemble import AdaBoostClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import peers
from benchmarks.harness import Entry
from ddtorch import models, sweep
from ddtorch.data.batches import Shuffles
from ddtorch.engines.workspace import Workspace
from ddtorch.features.two_layer import Frame


def ours(experiment, widths, **options):
    def job():
        rows = sweep(experiment, width=widths)
        return dict(zip(rows.width, rows.test_mse, strict=True))

    return Entry(lambda: job, **options)


def peer(method, experiment, widths, every=1, **options):
    some = list(widths)[every // 2 :: every]
    points = [replace(experiment, width=width).resolve() for width in some]

    shared = every > 1 and getattr(points[-1].model, "nested", False)

    def prepare():
        return partial(method, points, features(points[-1])) if shared else partial(method, points)

    return Entry(prepare, len(widths) / len(some), shared=shared, **options)


def features(point):
    """Sampled data and unscaled features, built once at the peer's widest point."""
    design = Workspace([point], (0,)).design()
    test_targets = design.problem.test[1].clone()
    if design.offset is not None:
        test_targets = (test_targets - design.offset).reshape(1, -1, design.y.shape[2])
    return [
        part[0].numpy()
        for part in (design.train.whole(), design.y, design.test.whole(), test_targets)
    ]


def each_width(fit):
    def method(points, widest=None):
        if points[0].model.nested and widest is None:
            widest = features(points[-1])
        errors = {}
        for point in points:
            A, y, T, t = widest or features(point)
            A, T = A[:, : point.params], T[:, : point.params]
            weights = point.scale * fit(point, A if point.scale == 1 else A * point.scale, y)
            errors[point.width] = peers.mse(T @ weights - t) * len(t) / point.source.test_rows
        return errors

    return method


def gram_loop(points):
    ridge, widths = points[0].solver.penalty(points[0]), [point.width for point in points]
    if points[0].model.nested:
        return peers.gram_loop(*features(points[-1]), widths, ridge, points[-1].scale != 1)
    return {
        p.width: peers.gram_loop(*features(p), [p.params], ridge)[p.params] * p.model.rows(p) / p.n
        for p in points
    }


def batches(point, rows):
    """`ntk` has a row for each sample and output."""
    shuffles = Shuffles(Workspace([point], (0,)).draws, point.n, rows_each=rows // point.n)
    size = point.solver.batch(point, point.n) * shuffles.rows_each
    if size >= rows:
        return [slice(None)] * point.solver.epochs
    return [b for epoch in range(point.solver.epochs) for b in shuffles.order(epoch)[0].split(size)]


def stepped(point, A, y):
    """Hand-written gradients, which are several times faster than autograd here."""
    A, x = np.ascontiguousarray(A), np.zeros((A.shape[1], y.shape[1]))
    step = 2 * point.solver.lr / point.solver.batch(point, point.n)
    momentum, velocity = point.solver.momentum, np.zeros_like(x)
    for rows in batches(point, len(A)):
        rows = rows if isinstance(rows, slice) else rows.numpy()
        batch = A[rows]
        move = batch.T @ (step * (batch @ x - y[rows]))
        if momentum:
            velocity *= momentum
            velocity += move
        x -= velocity if momentum else move
    return x


def nesterov(experiment):
    """Steps until it is within 1e-6 of the minimum-norm solution. That solution, and the singular
    values that give the best step and momentum, are found beforehand and not timed."""
    point = experiment.resolve()

    def prepare():
        A, y = (torch.as_tensor(part) for part in features(point)[:2])
        exact, values = (
            torch.linalg.pinv(A * point.scale) @ y,
            torch.linalg.svdvals(A * point.scale),
        )
        momentum = float((values[0] - values[-1]) / (values[0] + values[-1]))
        step = float(len(A) / 2 / values[0] ** 2)

        def fit(point, A, y):
            A, y, x = torch.as_tensor(A), torch.as_tensor(y), torch.zeros_like(exact)
            optimizer = torch.optim.SGD([x.requires_grad_()], step, momentum, nesterov=True)
            while (x - exact).norm() > 1e-6 * exact.norm():
                peers.descend(lambda rows: rows @ x, optimizer, A, y, [slice(None)] * 50)
            return x.detach().numpy()

        return partial(each_width(fit), [point])

    return Entry(prepare)


class Stock(lightning.LightningModule):
    """What one writes by hand. Like ours, it logs each epoch's mean loss."""

    def __init__(self, net, optimizer):
        super().__init__()
        self.net, self.given = net, optimizer

    def training_step(self, batch):
        loss = (self.net(batch[0]) - batch[1]).square().sum(1).mean()
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def configure_optimizers(self):
        return self.given


def under_lightning(point, net, optimizer, x, y):
    """With a DataLoader that gives the batches that ours has."""
    order = [rows.tolist() for rows in batches(point, len(x))]
    loader = DataLoader(TensorDataset(x, y), batch_sampler=_InTurn(order, point.solver.epochs))
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(
        max_epochs=point.solver.epochs, enable_model_summary=False, **options
    )
    trainer.fit(Stock(net, optimizer), loader)


class _InTurn:
    """Each pass gives the next epoch's share of the batches."""

    def __init__(self, batches, epochs):
        self.batches, self.length = iter(batches), len(batches) // epochs

    def __len__(self):
        return self.length

    def __iter__(self):
        return islice(self.batches, self.length)


def linear_under_lightning(point, A, y):
    layer = torch.nn.Linear(A.shape[1], y.shape[1], bias=False, dtype=torch.float64)
    torch.nn.init.zeros_(layer.weight)
    optimizer = torch.optim.SGD(layer.parameters(), point.solver.lr)
    under_lightning(point, layer, optimizer, torch.as_tensor(A), torch.as_tensor(y))
    return layer.weight.detach().numpy().T


def in_a_loop(point, net, optimizer, x, y):
    peers.descend(net, optimizer, x, y, batches(point, len(x)))


def nets(points, train=in_a_loop):
    problem, errors = Workspace(points, (0,)).problem(), {}
    centre, shift, spread = Frame.of(problem, 0).first_trial().values()
    x, x_test = ((rows[0] - centre).float() for rows in (problem.inputs.whole(), problem.test[0]))
    y = ((problem.targets[0] - shift) / spread).float()
    for point in points:
        net = point.model.initial_layers(problem, point.width, 0).float()
        train(point, net, torch.optim.SGD(net.parameters(), point.solver.lr, 0.95), x, y)
        errors[point.width] = peers.mse(net(x_test).detach() * spread + shift - problem.test[1][0])
    return errors


def trees(points):
    problem, errors = Workspace(points, (0,)).problem(), {}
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
                .fit(x, y.squeeze())
                .predict(x_test)
            )
        elif isinstance(point.model, models.Boosting):
            residual, predicted = y, 0
            for _ in range(count):
                tree = DecisionTreeRegressor(**limits).fit(x, residual)
                residual = residual - 0.85 * tree.predict(x).reshape(y.shape)
                predicted = predicted + 0.85 * tree.predict(x_test)
        else:
            boosted = AdaBoostClassifier(
                DecisionTreeClassifier(max_depth=1, max_features="sqrt"),
                n_estimators=count,
                random_state=0,
            )
            margins = boosted.fit(x, y.argmax(1)).decision_function(x_test)
            classes = y.shape[1]
            if classes == 2:
                margins = np.stack([-margins, margins], 1) / 2
            predicted = np.zeros_like(y_test)
            predicted[:, boosted.classes_] = (margins * (len(boosted.classes_) - 1) + 1) / classes
        errors[point.width] = peers.mse(predicted.reshape(y_test.shape) - y_test)
    return errors
