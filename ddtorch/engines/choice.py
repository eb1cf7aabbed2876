"""Which engine computes a point: the first in these lists that supports it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from ddtorch.engines.base import Engine
from ddtorch.engines.classifier_descent import ClassifierLightning, ClassifierStepsEngine
from ddtorch.engines.classifiers import NewtonEngine
from ddtorch.engines.custom import OwnFitEngine, OwnTrainEngine
from ddtorch.engines.ensemble import EnsembleEngine, ExactEnsembleEngine
from ddtorch.engines.exact import ExactEngine, PredictEngine, is_ridge
from ddtorch.engines.kernel import KernelEngine
from ddtorch.engines.lanes import LanesEngine
from ddtorch.engines.leap import LeapEngine
from ddtorch.engines.lightning import LightningEngine, LinearLightning, NetworkLightning
from ddtorch.engines.loop import LoopEngine
from ddtorch.engines.rounds import RoundsEngine
from ddtorch.engines.stack import StackEngine
from ddtorch.engines.steps import StepsEngine
from ddtorch.engines.trees import TreesEngine
from ddtorch.errors import InputError
from ddtorch.experiment import Point

Kind = TypeVar("Kind", bound=Engine)

_LINEAR = (ExactEngine(), LeapEngine(), StepsEngine(), RoundsEngine())
FAST: tuple[Engine, ...] = (
    KernelEngine(),
    *_LINEAR,
    NewtonEngine(),
    ClassifierStepsEngine(),
    StackEngine(),
    LanesEngine(),
    LoopEngine(),
    TreesEngine(),
    PredictEngine(),
    OwnTrainEngine(),
    OwnFitEngine(),
)
LIGHTNING: tuple[LightningEngine, ...] = (
    *map(LinearLightning, _LINEAR),
    ClassifierLightning(),
    NetworkLightning(),
)


def _first(engines: Sequence[Kind], point: Point, trouble: str) -> Kind:
    for engine in engines:
        if engine.supports(point):
            return engine
    raise InputError(f"model={point.model.label()} with solver={point.solver.label()} {trouble}")


def lightning_for(point: Point) -> LightningEngine:
    return _first(LIGHTNING, point, "has no module for a Trainer to train here.")


def engine_for(point: Point) -> Engine:
    trouble = "cannot train on this model.loss. Use solver=exact, gd or sgd, or model.loss=squared."
    engine = lightning_for(point) if point.uses_trainer else _first(FAST, point, trouble)
    if point.ensemble == 1 or engine == PredictEngine():
        return engine
    shares = engine == ExactEngine() and is_ridge(point)
    return ExactEnsembleEngine(engine) if shares else EnsembleEngine(engine)
