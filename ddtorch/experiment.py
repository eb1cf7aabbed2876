"""What a user states (`Experiment`), and one fully resolved point of it (`Point`)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal

from ddtorch.data import Data, as_data
from ddtorch.errors import InputError
from ddtorch.ids import trainer_keys
from ddtorch.ids.fingerprints import fingerprint
from ddtorch.ids.points import digest, point_id
from ddtorch.models import FeatureModel, Linear, Model, Setup
from ddtorch.plot_settings import Plot
from ddtorch.settings import Options, Settings, imported, own_code, plain, require, schema, setting
from ddtorch.solvers import Solver

_COUNT = 2**31 - 1
_UNUSED = {
    "width": 1,
    "fake_features": 0,
    "intercept": False,
    "loo": False,
    "partitions": 1,
    "pool": None,
    "ridge": 0,
    "tasks": 1,
}


@dataclass(frozen=True, kw_only=True)
class Experiment(Settings):
    """A model, data and a solver, with the sizes and penalty to fit. Null means the default.

    Each field is a key of the command line. `data` also takes a torch `Dataset` or a
    `LightningDataModule`. Give it to `ddtorch.sweep` for results, or to `ddtorch.build` for its
    Lightning module.

    >>> from ddtorch.models import RFF
    >>> point = Experiment(model=RFF(), width=200).resolve()
    >>> point.data.label(), point.solver.label(), point.n
    ('digits', 'gd', 500)
    """

    model: Model = field(default_factory=Linear)
    data: Data | None = None
    solver: Solver | None = None
    plot: Plot = field(default_factory=Plot)

    width: int | None = setting(None, "real features, hidden units or leaves", least=1)
    fake_features: int = setting(0, "independent N(0, 1) columns or inputs", least=0)
    ridge: float | Literal["optimal", "loo"] = setting(0.0, "λ in ‖y − Ax‖² + λ‖x‖²", least=0)
    partitions: int | tuple[int, ...] | Literal["auto"] = setting(
        1, "CoCoA: blocks, or their sizes"
    )
    tasks: int = setting(1, "tasks learnt one after another", least=1, most=1000)
    passes: int = setting(1, "times the task sequence is repeated", least=1, most=10_000)
    shuffle_tasks: bool = setting(False, "visit the tasks in a new order in each pass")
    intercept: bool | None = setting(None, "fit an unpenalised intercept; null: for tables")
    seed: int = setting(0, "base of every random stream", least=0, most=2**32 - 1)
    trials: int = setting(1, "independent repetitions", least=1, most=_COUNT, identity=False)
    loo: bool | None = setting(None, "add `loo_mse`; null: for tables")
    search: bool = setting(
        False, "on a table, choose the model first and run only its curves", identity=False
    )
    ensemble: int = setting(
        1, "fits averaged, each with its own features or initial weights", least=1, most=10_000
    )
    diagnostics: bool = setting(False, "add effective parameters and the smallest singular value")
    bias_variance: bool = setting(False, "add the measured and predicted bias and variance")
    theory: bool = setting(True, "add `theory_mse` where a formula applies")
    confidence: float = setting(0.95, "probability with which bounds hold", above=0, most=0.999999)
    pool: int | None = setting(None, "labelled samples from which to predict the risk", least=2)
    engine: Literal["auto", "lightning"] = setting(
        "auto", "lightning trains each point's module under a plain Trainer", identity=False
    )
    trainer: Options | None = setting(
        None, "arguments of Lightning's Trainer; any implies engine=lightning", identity=False
    )
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "where to compute", identity=False)
    out: str | None = setting(None, "the folder to write to", identity=False)
    checkpoint_seconds: float = setting(30.0, "between checkpoints", least=0, identity=False)

    def __post_init__(self) -> None:
        if not isinstance(self.data, Settings | None):
            object.__setattr__(self, "data", as_data(self.data))
        super().__post_init__()

    def resolve(self) -> Point:
        """Fill in the defaults that depend on the model and the data, and check the whole."""
        return resolved({f.name: getattr(self, f.name) for f in fields(self)})


def resolved(values: dict[str, Any]) -> Point:
    """The point with these values of `Experiment`'s fields; `model` must be among them."""
    model: Model = values["model"]
    data: Data = values.get("data") or model.default_data()
    solver = values.get("solver") or imported(model.default_solver, "solver")()
    is_table = data.fitted_to_sample
    has_loo = model.can_leave_one_out and values.get("ensemble", 1) == 1
    defaults: dict[str, Any] = {
        "intercept": is_table and "intercept" not in model.lacks,
        "loo": is_table and has_loo and "loo" not in solver.lacks,
    }
    if values.get("width") is None:
        defaults["width"] = model.default_width(data)
    filled = {key: value for key, value in defaults.items() if values.get(key) is None}
    return Point(**{**values, **filled, "data": data, "solver": solver})


@dataclass(frozen=True, kw_only=True)
class Point(Experiment, Setup):
    """An experiment with nothing left to default: one row of the results for each trial."""

    data: Data
    solver: Solver
    width: int = setting(1, "", least=1)
    intercept: bool = False
    loo: bool = False

    @cached_property
    def source(self) -> Data:
        """It has `n_val` if the user has set that, or anything needs validation rows."""
        data = self.data.specialised(self.width, self.tasks)
        is_watched = self.trainer and trainer_keys.validates(self.trainer)
        is_needed = data.n_val or self.solver.keeps_best or is_watched
        return data.with_validation() if is_needed else data

    def validate(self) -> None:
        model, source = self.model, self.source
        source.check(self.tasks)
        model.check(self)
        require(
            self.solver.fits(model),
            f"solver={self.solver.label()} cannot fit model={model.label()}. Remove the solver "
            "to get the model's default.",
        )
        for owner in (model, self.solver):
            for key in owner.lacks:
                if getattr(self, key) != _UNUSED[key]:
                    mend = "Use solver=cocoa" if key == "partitions" else "Remove it"
                    raise InputError(
                        f"{owner.prefix[:-1]}={owner.label()} cannot use {key}. {mend}."
                    )
        require(
            model.takes_augmentation or not source.augmentation,
            f"data.augment is for trained networks, and not for model={model.label()}. Remove it.",
        )
        require(self.tasks > 1 or self.passes == 1, f"passes={self.passes} needs tasks above 1.")
        require(
            not self.intercept or (self.tasks == 1 and self.n > 1),
            "intercept=true needs one task and at least two samples.",
        )
        self._check_options()
        require(
            self.solver.process_count == 1 or isinstance(self.ridge, float),
            f"ridge={self.ridge} needs one process. Give a number.",
        )
        require(
            self.solver.process_count == 1 or not source.n_val,
            "data.n_val needs one process. Remove it, or solver.processes.",
        )
        self.solver.check(self)
        require(
            "_target_" not in (self.trainer or ()),
            "trainer takes the Trainer's arguments, such as trainer.max_epochs, and no class.",
        )

    def _check_options(self) -> None:
        single = self.tasks == 1
        if self.loo or self.ridge == "loo":
            require(
                single and "loo" not in self.solver.lacks,
                "Leave-one-out needs one task, and solver=exact, gd or sgd.",
            )
            require(
                not self.source.repeats_rows,
                "Leave-one-out would keep the copies that your sampler makes of a row. Remove loo "
                "and ridge=loo, or the sampler's weights.",
            )
            require(self.n > 1 + self.intercept, "Leave-one-out needs more samples. Raise data.n.")
        for asked, key in (
            (self.ridge == "optimal", "ridge=optimal"),
            (self.bias_variance, "bias_variance"),
        ):
            require(
                not asked or (self.knows_truth and single),
                f"{key} needs the true law: model=linear on data=gaussian, with one task and no "
                "intercept or label noise." + " Try ridge=loo." * (key != "bias_variance"),
            )
        if self.pool:
            require(single and not self.data.label_noise, "pool needs one task and no label noise.")
            require(self.is_least_squares, "pool predicts the squared loss only. Remove it.")
            least = self.model.least_pool(self)
            rule = "above the smaller of data.n and" if self.model.pools_kernel(self) else "twice"
            require(
                least <= self.pool <= self.source.pool_rows,
                f"pool={self.pool} must lie between {least:,} ({rule} the width) and the "
                f"{self.source.pool_rows:,} samples that the data has.",
            )
        if self.ensemble > 1:
            require(
                self.model.is_random,
                f"ensemble={self.ensemble} averages over random features or initial weights, and "
                f"model={self.model.label()} has none. Use model=rff, relu or mlp.",
            )
            require(
                single and not (self.fake_features or self.loo or self.diagnostics),
                "ensemble needs one task, and no fake_features, loo or diagnostics.",
            )
            require(
                self.solver.process_count == 1 and self.solver.algorithm != "fit",
                "ensemble needs one process, and a solver that returns its fitted model.",
            )
        fits_ridge = self.solver.algorithm != "predict" and self.solver.penalty(self) is not None
        require(
            not self.diagnostics or (self.is_least_squares and single and fits_ridge),
            "diagnostics=true needs a fit that is linear in y: a linear or kernel model under the "
            "squared loss, with one task and solver=exact, gd or sgd.",
        )
        require(
            not self.plot.fits
            or (isinstance(self.model, FeatureModel) and self.source.inputs == 1),
            "plot.fits needs a feature model on data with one input, such as data=wave.",
        )

    @property
    def uses_trainer(self) -> bool:
        return self.engine == "lightning" or bool(self.trainer)

    @property
    def needs_gpu(self) -> bool:
        return self.device == "cuda" or (self.trainer or Options()).get("accelerator") in (
            "cuda",
            "gpu",
        )

    @property
    def needs_batches(self) -> bool:
        """Whether a `trainer.*` key acts on the steps, beyond watching or placing them."""
        return bool(trainer_keys.acting(self.trainer or {}).keys() - {"accelerator"})

    def own_identity(self) -> dict[str, Any]:
        """Each `trainer.*` key that can change a result is a key of its own."""
        identity, acting = (
            super().own_identity(),
            self.trainer and trainer_keys.acting(self.trainer),
        )
        if acting or self.engine == "lightning":
            identity |= trainer_identity(acting or {})
        if self.source.n_val:
            identity |= self._validation_identity(acting or {})
        if self.model.takes_augmentation and self.data.is_redrawn:
            identity["data.redrawn"] = True
        return identity

    def _validation_identity(self, acting: Mapping[str, Any]) -> dict[str, Any]:
        """It is empty if the rows are spare ones, and only a checkpoint callback asks for them."""
        if self.data.n_val or self.solver.keeps_best:  # that key is in the id already
            return self.source.validation_identity()
        if trainer_keys.validates(acting) or self.n < self.data.samples():
            return {"data.n_val": self.source.n_val, **self.source.validation_identity()}
        return {}

    @cached_property
    def identity(self) -> dict[str, Any]:
        return self.model.identity | self.data.identity | self.solver.identity | self.own_identity()

    @cached_property
    def id(self) -> str:
        """Names these settings and this data, so that stored rows are never mixed up."""
        model, data, solver = (
            part.first_defaults() for part in (self.model, self.data, self.solver)
        )
        return point_id(self.identity, model | data | solver | self.first_defaults())

    @property
    def sizes(self) -> dict[str, int]:
        """The columns `n`, `params` and `threshold`."""
        return {"n": self.n, "params": self.params, "threshold": self.model.threshold(self)}

    @cached_property
    def key(self) -> str:
        """Names a run of this point: its id, and then any loggers and checkpoints that watch it.

        They change no number, so the rows stay the point's. But a row that was fitted without
        them has not left their files.
        """
        recording = self.trainer and trainer_keys.recording(self.trainer)
        return f"{self.id}-{digest(plain(recording))[:8]}" if recording else self.id

    def without(self, *keys: str) -> str:
        """Equal for points that differ only in these keys."""
        rest = [value for key, value in self.identity.items() if key not in keys]
        return repr([*rest, self.trials, self.device, *(self.trainer or ())])


def trainer_identity(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a point's identity that says that it runs under a Trainer with these keys."""
    identity = {"trainer": "lightning"}
    for key, value in keys.items():
        identity[f"trainer.{key}"] = plain(value)
        if code := list(own_code(key, value)):
            identity[f"trainer.{key}.code"] = fingerprint(code)
    return identity


def linked(points: Sequence[Point]) -> list[Point]:
    """The points of a sweep, with each model that reuses weights told the widths before it."""
    widths = defaultdict(set)
    for point in points:
        if point.model.depends_on_sweep:
            widths[point.without("width")].add(point.width)

    def link(point: Point) -> Point:
        narrower = sorted(width for width in widths[point.without("width")] if width < point.width)
        return replace(point, model=point.model.after(point, narrower))

    return [link(point) if point.model.depends_on_sweep else point for point in points]


def is_setting(column: str) -> bool:
    """Whether a column of the results holds a key. `engine` there is what planning chose."""
    return "." in column or (column in schema(Experiment) and column not in ("trials", "engine"))
