"""Run as a script: the modules and CoCoA in two processes, held against their references."""

import os
import sys
from pathlib import Path

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from numpy.testing import assert_allclose
from reference import printed_cocoa
from torch.utils.data import DataLoader, TensorDataset

from ddtorch.nn import LinearNet, RandomFeatureNet, TwoLayerNet
from ddtorch.optim import CoCoA
from ddtorch.ranks import join_on_loopback


def fitted(net, x, y, size, epochs, processes=2):
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    strategy = DDPStrategy(cluster_environment=LightningEnvironment()) if processes > 1 else "auto"
    trainer = Trainer(
        max_epochs=epochs, accelerator="cpu", devices=processes, strategy=strategy, **quiet
    )
    trainer.fit(net, DataLoader(TensorDataset(torch.tensor(x), torch.tensor(y)), size))
    return net


def each_rank(rank, meeting):
    """As under torchrun, where the user's Trainer finds its processes started."""
    os.environ["LOCAL_RANK"] = str(rank)
    join_on_loopback(meeting, rank, 2, "cpu")
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((11, 50)), rng.standard_normal((11, 1))
    net = fitted(LinearNet(50), x, y, 3, 120)
    assert_allclose(net.weight.detach(), np.linalg.pinv(x) @ y, atol=1e-6)
    expected = printed_cocoa(x, y, [7, 13, 30], 5, 0.5)
    net = fitted(LinearNet(50, partitions=[7, 13, 30], ridge=0.5), x, y, 11, 5)
    assert_allclose(net.weight.detach(), expected, atol=1e-10)
    for net in (RandomFeatureNet(50, intercept=True), TwoLayerNet(50)):
        predictions = fitted(net, x, y, 6, 25)(torch.tensor(x)).detach().double()
        assert (predictions - torch.tensor(y)).square().mean() < 0.3 * y.var()
        both = [torch.empty_like(predictions) for _ in range(2)]
        torch.distributed.all_gather(both, predictions)
        assert torch.equal(*both)

    own = [[slice(0, 7), slice(7, 20)], [slice(20, 50)]][rank]
    blocks = [torch.zeros(each.stop - each.start, 1, dtype=torch.float64) for each in own]
    optimizer = CoCoA(blocks, ridge=0.5, distributed=True)
    optimizer.set_problem([torch.tensor(x[:, each]) for each in own], torch.tensor(y))
    for _ in range(5):
        optimizer.step()
    assert_allclose(torch.cat(blocks), expected[own[0].start : own[-1].stop], atol=1e-10)


if __name__ == "__main__":
    torch.multiprocessing.start_processes(each_rank, (Path(sys.argv[1]),), 2, start_method="fork")
    print("all agree")
