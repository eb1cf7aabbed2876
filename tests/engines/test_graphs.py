"""Replayed steps against plain ones: on a taped stand-in, and on CUDA graphs given a GPU."""

import gc
import warnings
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import taped
import torch
from torch.testing import assert_close

from ddtorch.engines import graphs
from ddtorch.nn.convolutional import FiveLayerCNN
from ddtorch.optim.plan import Plan

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch):
    monkeypatch.setitem(graphs.RECORDERS, "cpu", taped.record)
    return request.param


def adam(parameters):
    return torch.optim.Adam(parameters, 0.01, fused=True)


def train(device, is_replayed, make=adam, extra=lambda loss: loss, poisoned=False):
    """Two CNNs side by side, with a short last batch and a step that halves once."""
    torch.manual_seed(0)
    x, y = torch.rand(22, 64).double().to(device), torch.randint(3, (22,)).to(device)
    nets = [FiveLayerCNN((1, 8, 8), 3, width).double().to(device) for width in (1, 2)]
    if poisoned:
        nets[0].head.bias.data.fill_(torch.nan)
    optimizers, lanes = [make(net.parameters()) for net in nets], graphs.Lanes(2, device)

    def descend(net, optimizer, rows):
        optimizer.zero_grad()
        extra(torch.nn.functional.cross_entropy(net(x[rows]), y[rows])).backward()
        optimizer.step()

    def step(rows):
        lanes.run(
            [lambda pair=pair: descend(*pair, rows) for pair in zip(nets, optimizers, strict=True)]
        )

    replayer = graphs.Replayer(optimizers, [buffer for net in nets for buffer in net.buffers()])
    for epoch in range(7):
        for rows in torch.randperm(22).to(device).split(8):
            replayer.take(step, rows) if is_replayed else step(rows)
        for optimizer in optimizers * (epoch == 4):
            optimizer.param_groups[0]["lr"] /= 2
    return replayer, [net.state_dict() for net in nets]


@pytest.mark.parametrize("make", [adam, lambda each: torch.optim.SGD(each, 0.05, 0.9)])
def test_replayed_steps_are_the_plain_ones(device, make):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        step, replayed = train(device, True, make)
    assert step.replays == (10 - 4) + (5 - 4)  # the new step size gets a new warm-up
    assert_close(replayed, train(device, False, make)[1])


def test_a_diverged_net_neither_stops_the_graph_nor_touches_the_other(device):
    step, (diverged, sound) = train(device, True, poisoned=True)
    assert step.replays and diverged["head.weight"].isnan().all()
    assert_close(sound, train(device, False)[1][1])


@pytest.mark.parametrize("fault", ["reads a value", "replays nothing", "fails in replay"])
def test_a_bad_graph_is_dropped_and_leaves_no_trace(device, monkeypatch, fault):
    record, options = graphs.RECORDERS[device], {}

    def broken(work):
        replay = record(work)
        return nullcontext if fault == "replays nothing" else lambda: (replay(), 1 / 0)

    if fault == "reads a value":
        options["extra"] = lambda loss: loss * (loss.item() > 0)
    else:
        monkeypatch.setitem(graphs.RECORDERS, device, broken)
    with pytest.warns(UserWarning, match="without CUDA graphs") as caught:
        step, states = train(device, True, **options)
    assert len(caught) == 1 and step.replays == 0
    assert_close(states, train(device, False)[1])


def test_an_optimiser_from_outside_torch_is_never_recorded(device):
    class Own(torch.optim.SGD):
        pass

    assert graphs.Replayer([Own([torch.zeros(1, device=device)])]).record is None


def test_adagrads_step_keeps_decaying(device):
    """It counts its steps on the CPU, where a graph would leave the count as it was recorded."""

    def make(parameters):
        return torch.optim.Adagrad(parameters, 0.01, lr_decay=0.5)

    with warnings.catch_warnings(action="error"):
        step, states = train(device, True, make)
    assert step.replays == 0
    assert_close(states, train(device, False, make)[1])


@pytest.mark.parametrize("name", ["Adagrad", "RMSprop"])
def test_no_fused_kernel_is_asked_for_that_a_gpu_may_lack(name):
    optimizer, _ = Plan(optimizer=name).make([torch.zeros(1)], fused=True)
    assert not optimizer.defaults.get("fused")


@needs_gpu
@pytest.mark.parametrize("name", ["RMSprop", "NAdam", "AdamW"])
def test_optimisers_that_count_steps_are_recorded_and_stay_loadable_on_a_cpu(name):
    def make(parameters):
        return getattr(torch.optim, name)(parameters, 0.001)

    step, replayed = train("cuda", True, make)
    assert step.replays and not step.optimizers[0].state_dict()["param_groups"][0]["capturable"]
    assert_close(replayed, train("cuda", False, make)[1], rtol=1e-3, atol=1e-5)


def test_a_capture_has_its_own_stream_and_no_collection(device, monkeypatch):
    seen, record, run = [], graphs.RECORDERS[device], graphs.Lanes.run

    def in_a_lane(self, works):
        seen.append("own stream") if len(works) == 1 else None
        run(self, works)

    monkeypatch.setattr(graphs.Lanes, "run", in_a_lane)
    monkeypatch.setitem(
        graphs.RECORDERS, device, lambda w: seen.append(gc.isenabled()) or record(w)
    )
    train(device, True)
    assert seen[: seen.index(False)].count("own stream") > 3 and True not in seen and gc.isenabled()


def test_the_warm_up_and_the_capture_share_one_stream(monkeypatch):
    default, seen = torch.cpu.current_stream(), []

    def capture(graph, stream):
        seen.append(stream)
        return nullcontext()

    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: SimpleNamespace(replay=lambda: None))
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(torch.cuda, "stream", torch.cpu.stream)
    monkeypatch.setattr(torch.cuda, "current_stream", torch.cpu.current_stream)
    monkeypatch.setitem(graphs.RECORDERS, "cpu", graphs.RECORDERS["cuda"])
    replayer = graphs.Replayer([], [torch.zeros(1)])
    for _ in range(graphs._WARM_UP + 1):
        replayer.take(lambda: seen.append(torch.cpu.current_stream()))
    (own,) = set(seen)
    assert own is not default and torch.cpu.current_stream() is default
    assert len(seen) == graphs._WARM_UP + 3  # the capture, the step in it, and the plain one
