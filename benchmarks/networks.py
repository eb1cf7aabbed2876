"""Convolutional sweeps on a CPU, and the sweeps that CUDA graphs speed up on a GPU.

`python -m benchmarks.networks` prints the GPU table. Its contestants share one process, since a
forked one cannot use CUDA.
"""

import re
import time
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import torch
from torch.nn import functional

from benchmarks.harness import Entry, Race
from ddtorch import Experiment, build, models, sweep
from ddtorch.data import MNIST, Gaussian
from ddtorch.engines import graphs
from ddtorch.solvers import SGD

GPU_HEADER = ("job", "s", "peer", "peer s", "ratio", "target", "gap")


def _ours(experiment, widths):
    rows = sweep(experiment, width=widths)
    return dict(zip(rows.width, rows.test_mse, strict=True))


def _without_graphs(experiment, widths):
    with patch.dict(graphs.RECORDERS, clear=True):
        return _ours(experiment, widths)


def _plain_loop(experiment, widths, layers, loss):
    """A job that trains each width in turn. Its data and nets are already on the device."""
    solver, device, prepared = experiment.solver, experiment.device, []
    for width in widths:
        module, data = build(replace(experiment, width=width))
        prepared.append((width, layers(module).to(device), module, data))
    orders = [data.train.shuffles.order(epoch)[0] for epoch in range(solver.epochs)]
    rows = {width: data.train.take(slice(None)) for width, *_, data in prepared}

    def job():
        errors = {}
        for width, net, module, data in prepared:
            (x, y), first = rows[width], {k: v.clone() for k, v in net.state_dict().items()}
            optimizer = getattr(torch.optim, solver.optimizer)(net.parameters(), solver.lr)
            net.train()
            for order in orders:
                for batch in order.split(solver.batch_size):
                    optimizer.zero_grad()
                    loss(net(x[batch]), y[batch]).backward()
                    optimizer.step()
            with patch.object(module.to(device), "forward", net.eval().forward):
                errors[width] = float(module.evaluate(data.test)["test_mse"])
            net.load_state_dict(first)
        return errors

    return job


def _image_layers(module):
    """The same layers and weights, in torch's default memory layout."""
    net = module.network
    shaped = torch.nn.Unflatten(1, (net.channels, *net.sides))
    return torch.nn.Sequential(shaped, net.body, torch.nn.Flatten(), net.head)


def _linear_layer(module):
    layer = torch.nn.Linear(*module.weight.shape, bias=False, dtype=torch.float64)
    torch.nn.init.zeros_(layer.weight)
    return layer


_image_loop = partial(_plain_loop, layers=_image_layers, loss=functional.cross_entropy)
_linear_loop = partial(_plain_loop, layers=_linear_layer, loss=functional.mse_loss)


def _on_images(model, n, n_test, epochs, device):
    solver = SGD(optimizer="Adam", lr=0.001, epochs=epochs, batch_size=128, logs=0)
    data = MNIST(n=n, n_test=n_test, label_noise=0.2)
    return Experiment(model=model, data=data, solver=solver, device=device)


def races():
    for model, widths, epochs in ((models.CNN(), [2, 6, 16], 4), (models.ResNet(), [2, 8], 4)):
        experiment = _on_images(model, 256, 256, epochs, "cpu")
        yield Race(
            f"{model.label()} on MNIST, widths {widths}",
            Entry(lambda e=experiment, w=widths: partial(_ours, e, w), seconds=1.5),
            {"torch loop": Entry(partial(_image_loop, experiment, widths), seconds=1)},
            1,
            1e-2,
        )


def _gpu_races(device, shortened):
    """Each is a name, our job, the peer's name, what prepares the peer's job, and the target."""
    widths = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32]
    cnn = _on_images(models.CNN(), 4096, 5000, max(1, 200 // shortened), device)
    loop = partial(_image_loop, cnn, widths)
    for dtype, target in (("float32", 6), ("bfloat16", 10)):
        ours = partial(_ours, replace(cnn, model=models.CNN(dtype=dtype)), widths)
        yield f"ten CNN widths, {dtype}", ours, "torch loop", loop, target

    falling = {"schedule": "StepLR", "schedule_options": {"step_size": 500, "gamma": 0.9}}
    solver = SGD(lr=0.0005, epochs=max(1, 6000 // shortened), **falling)
    nets = Experiment(model=models.MLP(activation="relu"), data=MNIST(n=4000), solver=solver)
    units = [4, 6, 9, 12, 18, 25, 32, 40, 45, 48, 50, 54, 60, 75, 100, 200, 400, 1000]
    job = replace(nets, device=device), units
    name, eager = "the published two-layer widths, no reuse", partial(_without_graphs, *job)
    yield name, partial(_ours, *job), "the stack without graphs", lambda: eager, 4

    solver = SGD(lr=0.001, epochs=max(1, 200 // shortened), batch_size=32, logs=0)
    linear = Experiment(data=Gaussian(n=512, dim=1000), solver=solver, device=device)
    job = linear, list(range(50, 1001, 50))
    yield (
        "linear sgd, 20 widths",
        partial(_ours, *job),
        "torch loop",
        partial(_linear_loop, *job),
        5,
    )


def _timed(job):
    started = time.perf_counter()
    answer = job()  # its numbers are on the CPU, so the GPU has finished
    return time.perf_counter() - started, answer


def gpu_rows(only=None, device="cuda", shortened=1):
    """The cells under GPU_HEADER. Each job runs once, with its set-up and its graph capture."""
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("The section gpu needs a GPU, and torch finds none.")
    _ours(_on_images(models.CNN(), 16, 16, 5, device), [1])  # loads the libraries
    peers = {}
    for name, job, peer_name, prepare, target in _gpu_races(device, shortened):
        if not re.search(only or "", name):
            continue
        if prepare not in peers:
            peers[prepare] = _timed(prepare())
        (seconds, ours), (peer_seconds, theirs) = _timed(job), peers[prepare]
        gap = max(abs(ours[width] / value - 1) for width, value in theirs.items())
        ratio = f"{peer_seconds / seconds:.3g}"
        shown = ratio if peer_seconds >= target * seconds else f"**{ratio}**"
        yield [
            name,
            f"{seconds:.3g}",
            peer_name,
            f"{peer_seconds:.3g}",
            shown,
            str(target),
            f"{gap:.0e}",
        ]


if __name__ == "__main__":
    for cells in (GPU_HEADER, *gpu_rows()):
        print(*cells, sep=" | ")
