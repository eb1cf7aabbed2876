"""Which engine computes a point: the first in these lists that supports it."""

from __future__ import annotations

from ddtorch.engines.base import Engine
from ddtorch.engines.custom import OwnFitEngine, OwnTrainEngine
from ddtorch.engines.ensemble import EnsembleEngine
from ddtorch.engines.lightning.engines import LightningEngine, LinearLightning, NetworkLightning
from ddtorch.engines.linear.ensemble import ExactEnsembleEngine
from ddtorch.engines.linear.exact import ExactEngine, PredictEngine, is_ridge
from ddtorch.engines.linear.kernel import KernelEngine
from ddtorch.engines.linear.leap import LeapEngine
from ddtorch.engines.linear.newton import NewtonEngine
from ddtorch.engines.linear.rounds import RoundsEngine
from ddtorch.engines.linear.steps import StepsEngine
from ddtorch.engines.networks.lanes import LanesEngine
from ddtorch.engines.networks.loop import LoopEngine
from ddtorch.engines.networks.stack import StackEngine
from ddtorch.engines.trees import TreesEngine
from ddtorch.errors import InputError
from ddtorch.experiment import Point

FAST: tuple[Engine, ...] = (
    *(KernelEngine(), ExactEngine(), NewtonEngine(), LeapEngine(), StepsEngine(), RoundsEngine()),
    *(StackEngine(), LanesEngine(), LoopEngine()),
    *(TreesEngine(), PredictEngine(), OwnTrainEngine(), OwnFitEngine()),
)
LIGHTNING: tuple[LightningEngine, ...] = (LinearLightning(), NetworkLightning())


def _refusal(point: Point, trouble: str) -> InputError:
    return InputError(f"model={point.model.label()} with solver={point.solver.label()} {trouble}")


def lightning_for(point: Point) -> LightningEngine:
    for engine in LIGHTNING:
        if engine.supports(point):
            return engine
    raise _refusal(point, "has no module for a Trainer to train here.")


def _single_fit_engine(point: Point) -> Engine:
    """What no fast engine reproduces exactly is left to the reference."""
    if point.uses_trainer:
        return lightning_for(point)
    for engine in (*FAST, *LIGHTNING):
        if engine.supports(point):
            return engine
    mend = "Use solver=gd or sgd, or model.loss=squared."
    raise _refusal(point, f"cannot train on this model.loss. {mend}")


def engine_for(point: Point) -> Engine:
    engine = _single_fit_engine(point)
    if point.ensemble == 1 or engine == PredictEngine():
        return engine
    shares = engine == ExactEngine() and is_ridge(point)
    return ExactEnsembleEngine(engine) if shares else EnsembleEngine(engine)
