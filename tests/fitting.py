"""Quiet Trainers, loaders and interrupted sweeps."""

from contextlib import suppress
from unittest.mock import patch

import torch
from lightning import Trainer
from torch.utils.data import DataLoader, TensorDataset

from ddtorch import sweep
from ddtorch.engines.checkpoints import Checkpoint

_QUIET = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")


def trainer(epochs=None, **options):
    defaults = {**dict.fromkeys(_QUIET, False), "devices": 1, "num_sanity_val_steps": 0}
    return Trainer(max_epochs=epochs, **defaults | options)


def loader(x, y, size=None, **options):
    rows = TensorDataset(torch.as_tensor(x), torch.as_tensor(y))
    return DataLoader(rows, size or len(x), **options)


def interrupted(experiment, after, **axes):
    """Run a sweep, and press Ctrl-C once it has saved this many checkpoints. Says if it did."""
    offers, offer = [], Checkpoint.offer

    def counted(self, content):
        offer(self, content)
        offers.append(self.path)
        if len(offers) == after:
            raise KeyboardInterrupt

    with patch.object(Checkpoint, "offer", counted), suppress(KeyboardInterrupt):
        sweep(experiment, checkpoint_seconds=0, **axes)
    return len(offers) == after
