"""Replaying a training step from a CUDA graph, which launches all of its kernels at once.

A small step keeps a GPU waiting for Python. A graph records the step's kernels with the addresses
and the numbers that they were given, so it stays right only while the step changes its tensors in
place and its Python values stay as they were. Each graph is therefore held against the step itself
before it is used, and whatever cannot be recorded goes on as plain steps.
"""

from __future__ import annotations

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ddtorch.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor
    from torch.optim import Optimizer

Work = Callable[[], object]
_WARM_UP = 3  # plain steps first: they make the optimiser's state and the libraries' workspaces
_TOLERANCE = 0.05  # of a step's change; kernels that add in no fixed order differ by far less


def _record_on_cuda(work: Work) -> Work:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    # The outer block restores the current stream, which `graph` omits when a capture fails.
    with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


# For each kind of device that has graphs: record some work, and return what replays it.
RECORDERS: dict[str, Callable[[Work], Work]] = {"cuda": _record_on_cuda}


def has_graphs(device: str) -> bool:
    """For a value of the `device` key."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    return device in RECORDERS


@contextmanager
def _no_collection() -> Iterator[None]:
    """The collector might destroy an old graph, which invalidates a capture that is under way."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _keeps_to_tensors(optimizer: Optimizer) -> bool:
    kind, on_the_host = type(optimizer), (torch.optim.LBFGS, torch.optim.Adagrad)
    return kind.__module__.startswith("torch.optim.") and kind not in on_the_host


@dataclass
class _Recording:
    arguments: list[Tensor]  # the graph reads its arguments from these
    plain_steps: int = 0
    replay: Work | None = None


class Replayer:
    """Takes training steps, from graphs where the device has them and otherwise plainly.

    A step may change only the optimisers' parameters and state, and `buffers`. LBFGS, Adagrad and
    optimisers from outside torch are never recorded, since they may decide or count on the CPU.
    There is a graph for each shape of the arguments, and all are dropped when a schedule changes
    the optimisers' settings. `replays` counts the steps that a graph took.

    It is given the step in each call and does not keep it. Its owner is therefore in no reference
    cycle, and the graphs are destroyed as soon as the training ends.
    """

    def __init__(self, optimizers: Sequence[Optimizer], buffers: Sequence[Tensor] = ()) -> None:
        self.optimizers, self.buffers, self.replays = optimizers, buffers, 0
        device = self._state()[0].device.type
        self.record = RECORDERS.get(device) if all(map(_keeps_to_tensors, optimizers)) else None
        # CUDA wants the warm-up and the capture on one stream that is not the default.
        self._own_stream = Lanes(1, device) if self.record else None
        self._settings: list[dict[str, Any]] = []
        self._recordings: dict[tuple[torch.Size, ...], _Recording] = {}

    def take(self, step: Callable[..., object], *arguments: Tensor) -> None:
        """`step` must be the same in every call. It takes tensors, such as a batch's rows."""
        if self._own_stream is None:
            step(*arguments)
            return
        recording = self._recording_for(arguments)
        for held, argument in zip(recording.arguments, arguments, strict=True):
            held.copy_(argument)
        if recording.replay:
            recording.replay()
            self.replays += 1
            return

        def plain_step() -> None:
            with _counting_on_device(self.optimizers):
                step(*recording.arguments)

        if self.record is None:  # a graph has failed
            plain_step()
        elif recording.plain_steps < _WARM_UP:
            self._own_stream.run([plain_step])
            recording.plain_steps += 1
        else:
            self._own_stream.run([lambda: self._step_and_record(plain_step, recording)])

    def _recording_for(self, arguments: Sequence[Tensor]) -> _Recording:
        settings = [
            group | {"params": None} for each in self.optimizers for group in each.param_groups
        ]
        if settings != self._settings:
            self._settings, self._recordings = settings, {}
        shapes = tuple(argument.shape for argument in arguments)
        if shapes not in self._recordings:
            self._recordings[shapes] = _Recording(
                [each.new_empty(each.shape) for each in arguments]
            )
        return self._recordings[shapes]

    def _state(self) -> list[Tensor]:
        tensors = list(self.buffers)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    tensors += [parameter, *optimizer.state.get(parameter, {}).values()]
        return [tensor.detach() for tensor in tensors if torch.is_tensor(tensor)]

    def _restore(self, values: Sequence[Tensor]) -> None:
        for tensor, value in zip(self._state(), values, strict=True):
            tensor.copy_(value)

    def _step_and_record(self, plain_step: Work, recording: _Recording) -> None:
        """Take one plain step. From the same state, try a graph, and keep it if it agrees."""
        before = [tensor.clone() for tensor in self._state()]
        failure = None
        try:
            assert self.record
            with _no_collection():
                replay = self.record(plain_step)
            self._restore(before)  # recording runs whatever the step does off the device
            replay()
            replayed = [tensor.clone() for tensor in self._state()]
        except Exception as error:
            failure = str(error).partition("\n")[0] or type(error).__name__
        self._restore(before)
        plain_step()
        if not failure and not all(map(_agree, before, self._state(), replayed)):
            failure = "a replayed step differs from a plain one"
        if failure:
            self.record, self._recordings = None, {}
            warnings.warn(f"Training goes on without CUDA graphs: {failure}", stacklevel=2)
        else:
            recording.replay = replay


def _agree(before: Tensor, plain: Tensor, replayed: Tensor) -> bool:
    """Whether two steps from `before` end alike. What has overflowed is left out."""
    rounding = torch.finfo(plain.dtype).eps if plain.is_floating_point() else 0
    finite = plain.isfinite() & before.isfinite()
    before, plain, replayed = (each.double().where(finite, 0) for each in (before, plain, replayed))
    allowed = _TOLERANCE * (plain - before).norm() + rounding * plain.norm()
    return bool((replayed - plain).norm() <= allowed)


@contextmanager
def _counting_on_device(optimizers: Sequence[Optimizer]) -> Iterator[None]:
    """Have Adam and its kin count their steps on the GPU, where a graph can advance the count.

    The flag is cleared afterwards, so that a checkpoint can be resumed on a CPU.
    """
    groups = []
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            if group.get("capturable") is False and group["params"][0].is_cuda:
                groups.append(group)
                group["capturable"] = True
                for parameter in group["params"]:
                    state = optimizer.state.get(parameter, {})
                    state |= {name: value.to(parameter.device) for name, value in state.items()}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
            yield
    finally:
        for group in groups:
            group["capturable"] = False


class Lanes:
    """A stream for each of several independent pieces of work, so that a GPU overlaps them.
    On a CPU they run in turn."""

    def __init__(self, count: int, device: str) -> None:
        self.backend = torch.get_device_module(device)
        self.streams = [self.backend.Stream() for _ in range(count)]

    def run(self, works: Sequence[Work]) -> None:
        """Each starts after all that was queued before, and ends before all that comes after."""
        main, started = self.backend.current_stream(), []
        try:
            for stream, work in zip(self.streams, works, strict=True):
                stream.wait_stream(main)
                started.append(stream)
                with self.backend.stream(stream):
                    work()
        finally:  # a capture can end only once its streams have joined
            for stream in started:
                main.wait_stream(stream)
