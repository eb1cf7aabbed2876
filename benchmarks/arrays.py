"""The array functions, on the stated sizes and on other shapes."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from himalaya.kernel_ridge import KernelRidgeCV
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold

import ddtorch
from benchmarks import peers
from benchmarks.harness import Entry, Race
from ddtorch.data import MNIST
from ddtorch.draws import Draws

RIDGES = np.logspace(-1, 5, 50)


def gaussian(n, p, outputs=1, m=2000, repeats=0):
    rng = np.random.default_rng(1)
    A = rng.standard_normal((n + m, p))
    A[:repeats] = A[repeats : 2 * repeats]
    y = A @ rng.standard_normal((p, outputs)) / p**0.5 + rng.standard_normal((n + m, outputs))
    return A[:n], y[:n], A[n:], y[n:]


def raw_mnist():
    problem = MNIST(n_test=2000).sample(Draws(0, (0,)))
    return [part[0].numpy() for part in (problem.inputs.whole(), problem.targets, *problem.test)]


def curve(A, y, T, t, widths, ridge=0.0, loo=False):
    rows = ddtorch.risk_curve(A, y, T, t, widths, ridge, loo)
    return dict(zip(rows.width, rows.test_mse, strict=True))


def single(A, y, T, t, widths, ridge=0.0):
    """Scored in torch: NumPy's threads would still be spinning when the next run starts."""
    weights, T, t = map(torch.as_tensor, (ddtorch.solve(A, y, ridge), T, t))
    return {widths[0]: peers.mse(T @ weights - t)}


def on(data, method, widths, every=1, **options):
    some = list(widths)[every // 2 :: every]
    return Entry(lambda: partial(method, *data(), some, **options), len(widths) / len(some), 0.8)


def loops(data, widths, every, ridge=0.0):
    found = {
        "Gram loop": on(data, peers.gram_loop, widths, ridge=ridge),
        "Ridge loop": on(data, peers.ridge_loop, widths, every, ridge=ridge),
    }
    if ridge:
        return found | {"himalaya loop": on(data, peers.himalaya_loop, widths, every, ridge=ridge)}
    return found | {
        "lstsq loop": on(data, peers.lstsq_loop, widths, every),
        "gelsy loop": on(data, peers.gelsy_loop, widths, every),
    }


def penalties(A, y, T, t, _):
    return {"best": ddtorch.risk_curve(A, y, T, t, [A.shape[1]], RIDGES, loo=True).loo_mse.min()}


def ridge_cv(A, y, T, t, _):
    return {"best": -RidgeCV(RIDGES, fit_intercept=False).fit(A, y).best_score_}


def himalaya_cv(A, y, T, t, _):
    KernelRidgeCV(RIDGES, cv=KFold(2), warn=False).fit(
        A, y
    )  # its cheapest: it has no leave-one-out


def cocoa(solver, rounds, ridge):
    def job(A, y, *_):
        return {"squared norm": (solver(A, y, 8, rounds, ridge) ** 2).sum()}

    return Entry(lambda: partial(job, *gaussian(500, 2000, m=1)), seconds=1)


def races():
    """Unless a name says otherwise, n = 1,000, widths go up to 4,000, and 2,000 rows are tested."""
    big, hundred, every = partial(gaussian, 1000, 4000), range(40, 4001, 40), range(1, 4001)
    ours, all_widths = (replace(on(big, curve, some), seconds=2) for some in (hundred, every))
    name = "`risk_curve`, 100 widths of 1,000 × 4,000"
    yield Race(name, ours, {"Ridge loop": on(big, peers.ridge_loop, hundred, 5)}, 15)
    yield Race("the same", ours, {"Gram loop": on(big, peers.gram_loop, hundred)}, 3, 1e-5)
    one = {"one lstsq": on(big, peers.lstsq_loop, [4000])}
    yield Race("all its 4,000 widths", all_widths, one, 1 / 2)
    left_out, without = on(big, curve, every, loo=True), {"without": all_widths}
    yield Race("all, with leave-one-out", left_out, without, 1 / 2, against_itself=True)
    pixels = range(1, 785)
    by_lstsq = {"lstsq loop": on(raw_mnist, peers.lstsq_loop, pixels, 56)}
    yield Race("all 784 widths of raw MNIST", on(raw_mnist, curve, pixels), by_lstsq, 20)
    data = partial(gaussian, 2000, 4000, m=10)
    yield Race(
        "50 penalties with leave-one-out, 2,000 × 4,000",
        on(data, penalties, [0]),
        {"RidgeCV": on(data, ridge_cv, [0]), "himalaya, 2 folds": on(data, himalaya_cv, [0])},
    )
    for ridge in (0, 1):
        yield Race(
            f"`solve_cocoa`, 5,000 rounds on 500 × 2,000, λ = {ridge}",
            cocoa(ddtorch.solve_cocoa, 5000, ridge),
            {"cached loop": cocoa(peers.cocoa, 5000, ridge)},
        )


SHAPES = {
    "large 2,200 × 5,000": (2200, 5000, 1, 1000),
    "tall 30,000 × 450": (30_000, 450, 1, 3000),
    "wide 150 × 30,000": (150, 30_000, 1, 500),
    "100 outputs, 700 × 2,100": (700, 2100, 100, 700),
    "repeated rows, 650 × 1,950": (650, 1950, 3, 700, 90),
}


def shapes():
    for name, shape in SHAPES.items():
        data, p = partial(gaussian, *shape), shape[1]
        widths = np.linspace(p / 60, p, 60).round().astype(int).tolist()
        yield Race(f"solve: {name}", on(data, single, [p]), loops(data, [p], 1), 1)
        every = 20 if "large" in name else 10
        yield Race(f"60 widths: {name}", on(data, curve, widths), loops(data, widths, every))
        yield Race(
            f"60 widths, λ = 3: {name}",
            on(data, curve, widths, ridge=3.0),
            loops(data, widths, every, 3.0),
        )

    def smooth():
        a = (
            torch.rand(900, 1, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * 2
            - 1
        )
        A, y = (
            np.polynomial.legendre.legvander(a[:, 0].numpy(), 599),
            np.cos(9 * a.numpy()) + 0.1 * np.sin(1e4 * a.numpy()),
        )
        return A[:200], y[:200], A[200:], y[200:]

    widths = range(10, 601, 10)
    yield Race(
        "60 widths: numerically singular Legendre, 200 × 600",
        on(smooth, curve, widths),
        {
            "lstsq loop": on(smooth, peers.lstsq_loop, widths),
            "gelsy loop": on(smooth, peers.gelsy_loop, widths),
        },
        tolerance=None,
    )
