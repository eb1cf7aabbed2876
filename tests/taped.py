"""A stand-in for CUDA graphs on the CPU, with their limits.

It records a step's kernels with the tensors and numbers that they were given, and replays those
alone: no Python runs again, and reading a value while recording is an error.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        if kernel is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = kernel(*args, **(kwargs or {}))
        moves_no_data = kernel.is_view or torch.Tag.inplace_view in kernel.tags
        if kernel.namespace == "aten" and not moves_no_data:
            call = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}, result))
            self.calls.append((kernel, *call))
        return result

    def replay(self):
        for kernel, args, kwargs, result in self.calls:
            for old, new in zip(
                tree_leaves(result), tree_leaves(kernel(*args, **kwargs)), strict=True
            ):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def record(work):
    with Tape() as tape:
        work()
    return tape.replay
