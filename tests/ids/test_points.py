"""Two things that can give different numbers never share an id, and a new key changes none."""

import functools
import json
import os
import runpy
import subprocess
import sys
import threading
import types
from dataclasses import dataclass, field, make_dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback
from numpy.testing import assert_allclose
from processes import ROOT

from ddtorch import Experiment, load_results, sweep
from ddtorch.data import Arrays, Gaussian, Wave
from ddtorch.ids import points as point_ids
from ddtorch.ids.fingerprints import fingerprint
from ddtorch.models import MLP, FeatureModel
from ddtorch.solvers import GD, Exact

PROGRAM = """
import torch
from dataclasses import dataclass
from ddtorch.models import FeatureModel

SHIFT = 0.0

def bend(values, power=1):
    return torch.cos(values) ** power + SHIFT

class Mixin:
    stretch = 1.0

@dataclass(frozen=True, kw_only=True)
class Mine(Mixin, FeatureModel):
    def features(self, inputs, drawn):
        "Cosines."
        return bend(self.stretch * inputs * drawn)  # of whole frequencies

def net(width, inputs, outputs):
    return torch.nn.Sequential(torch.nn.Linear(inputs, width), torch.nn.Linear(width, outputs))

class Descent(torch.optim.SGD):
    speed = 1
"""


@pytest.fixture
def program(monkeypatch):
    """Imports the user's file `mine.py` afresh, after an edit."""

    def load(old="", new=""):
        assert old in PROGRAM
        module = types.ModuleType("mine")
        monkeypatch.setitem(sys.modules, "mine", module)
        exec(PROGRAM.replace(old, new), vars(module))
        return module

    return load


def id_of(**settings):
    return Experiment(**settings).resolve().id


def with_new_key(default):
    """`Gaussian` as a later release might have it."""
    fields = [("tilt", float, field(default=default))]
    cls = make_dataclass("Gaussian", fields, bases=(Gaussian,), frozen=True, kw_only=True)
    cls.__module__ = Gaussian.__module__
    return cls


def test_a_new_key_counts_only_away_from_its_default():
    later = with_new_key(0.5)
    assert id_of(data=later()) == id_of(data=later(tilt=0.5)) == id_of(data=Gaussian())
    assert id_of(data=later(tilt=0.6)) != id_of(data=Gaussian())


def test_every_key_has_its_first_default_on_record():
    """If this fails, run `python docs/generate.py`."""
    generate = runpy.run_path(str(ROOT / "docs/generate.py"))
    assert generate["first_defaults"]().items() <= point_ids.record()["later"].items()


def test_a_changed_default_changes_the_id(monkeypatch):
    record = json.loads(point_ids.RECORD.read_text())
    record["later"].setdefault("data=gaussian", {})["data.tilt"] = 0.5
    monkeypatch.setattr(point_ids, "record", lambda: record)
    changed = with_new_key(0.6)
    assert id_of(data=changed()) == id_of(data=with_new_key(0.5)(tilt=0.6))
    assert id_of(data=changed()) != id_of(data=Gaussian()) == id_of(data=changed(tilt=0.5))


@pytest.mark.parametrize(
    "edit",
    [
        ("torch.cos", "torch.sin"),
        ("* drawn", "+ drawn"),
        ("SHIFT = 0.0", "SHIFT = 0.5"),
        ("power=1", "power=2"),
        ("stretch = 1.0", "stretch = 2.0"),
    ],
)
def test_an_edit_that_the_class_can_reach_changes_its_id(program, edit):
    assert id_of(model=program().Mine()) != id_of(model=program(*edit).Mine())


@pytest.mark.parametrize(
    "edit", [("", ""), ("whole", "all"), ("Cosines.", "Waves."), ("speed = 1", "\n\n    speed = 2")]
)
def test_comments_and_unrelated_code_leave_the_id_alone(program, edit):
    assert id_of(model=program().Mine()) == id_of(model=program(*edit).Mine())


def test_code_named_by_an_import_path_counts(program):
    def ids():
        by_path = MLP(network={"_target_": "mine.net"}), GD(optimizer="mine.Descent")
        return id_of(model=by_path[0], data=Wave()), id_of(solver=by_path[1])

    program()
    network, optimizer = ids()
    program("(inputs, width)", "(inputs, width, bias=False)")
    assert ids()[0] != network and ids()[1] == optimizer
    program("speed = 1", "speed = 2")
    assert ids()[0] == network and ids()[1] != optimizer


def test_an_edited_class_is_fitted_again_and_an_unedited_one_is_not(program, tmp_path):
    def run(model, out=tmp_path):
        return sweep(model=model, data=Wave(), solver=Exact(), width=[3, 4], out=out).test_mse

    first = run(program().Mine())
    run(program().Mine())
    assert len(load_results(tmp_path)) == 2
    edited = program("torch.cos", "torch.sin").Mine()
    second = run(edited)
    assert_allclose(second, run(edited, None))
    assert not np.allclose(first, second)
    assert load_results(tmp_path)["model.code"].nunique() == 2


def test_helpers_in_the_users_other_modules_count(program):
    def through_the_module(module):
        return lambda values: module.bend(values)

    def importing(values):
        from mine import bend

        return bend(values)

    def both(*edit):
        return fingerprint(through_the_module(program(*edit))), fingerprint(importing)

    first = both()
    assert first == both("speed = 1", "speed = 2")
    assert not set(first) & set(both("SHIFT = 0.0", "SHIFT = 0.5"))


def factory(activation):
    def make(width, inputs, outputs):
        nn = torch.nn
        return nn.Sequential(nn.Linear(inputs, width), activation(), nn.Linear(width, outputs))

    return make


def test_closures_of_one_factory_get_a_row_each():
    models = [MLP(network=factory(kind)) for kind in (torch.nn.Tanh, torch.nn.ReLU, torch.nn.Tanh)]
    rows = sweep(model=models, data=Wave(), solver=GD(epochs=2), width=3)
    assert len(rows) == rows.test_mse.nunique() == 2


def test_the_default_dtype_leaves_a_users_network_alone():
    def run():
        return sweep(model=MLP(network=factory(torch.nn.Tanh)), data=Wave(), solver=GD(epochs=2))

    usual = run()
    torch.set_default_dtype(torch.float64)
    try:
        double = run()
    finally:
        torch.set_default_dtype(torch.float32)
    assert double.point[0] == usual.point[0] and double.test_mse[0] == usual.test_mse[0]


def test_a_subclass_that_overrides_blank_trains_its_own_network():
    class Mine(MLP):
        def blank(self, width, inputs, outputs):
            return factory(torch.nn.Sigmoid)(width, inputs, outputs)

    models = [Mine(), MLP(network=factory(torch.nn.Sigmoid)), MLP()]
    mine, same, built_in = (
        sweep(model=model, data=Wave(), solver=GD(epochs=2), width=3).test_mse[0]
        for model in models
    )
    assert mine == same != built_in


def test_callbacks_count_and_loggers_do_not(program):
    def ids(**trainer):
        return id_of(solver=GD(), trainer=trainer)

    def stopping(patience):
        return ids(callbacks=[EarlyStopping("test_mse", patience=patience)])

    assert stopping(1) == stopping(1) != stopping(2)
    first, second = (ids(callbacks=[LambdaCallback(on_fit_end=holding(k))]) for k in (1, 2))
    assert first != second
    program()
    named = ids(callbacks=[{"_target_": "mine.Mixin"}])
    program("stretch = 1.0", "stretch = 2.0")
    assert ids(callbacks=[{"_target_": "mine.Mixin"}]) != named
    assert ids(max_epochs=2, logger=True) == ids(max_epochs=2) != ids(max_epochs=3)


def test_a_fit_leaves_its_callbacks_id_unchanged():
    trainer = {"callbacks": [EarlyStopping("train_loss", patience=1)]}
    experiment = Experiment(solver=GD(epochs=3), width=3, trainer=trainer)
    assert sweep(experiment).point[0] == sweep(experiment).point[0]


def test_data_in_memory_is_known_by_its_content():
    def ids(last):
        x, y = torch.ones(2000, 2), torch.zeros(2000)
        y[1000] = last
        return id_of(data=Arrays(x, y)), id_of(data=torch.utils.data.TensorDataset(x, y))

    assert ids(0.5) == ids(0.5) and not set(ids(0.5)) & set(ids(0.25))


@dataclass(frozen=True, kw_only=True)
class Projected(FeatureModel):
    frequencies: torch.Tensor | np.ndarray | None = None
    path: str | None = None

    def features(self, inputs, drawn):
        frequencies = torch.as_tensor(self.frequencies).to(inputs)
        return torch.cos(inputs * frequencies[1000 + drawn])


@pytest.mark.parametrize("kind", [torch.as_tensor, np.asarray])
def test_feature_maps_that_hold_different_arrays_get_a_row_each(kind):
    first = np.arange(2000.0) - 1000
    second = np.where(first == 1, 1.5, first)  # printing either one leaves out the middle
    models = [Projected(frequencies=kind(values)) for values in (first, second, first.copy())]
    rows = sweep(model=models, data=Wave(), solver=Exact(), width=3)
    assert len(rows) == rows.test_mse.nunique() == 2


def test_a_file_that_a_users_key_names_counts(tmp_path):
    path, ids = tmp_path / "frequencies.txt", []
    for text in ("1", "2", "1"):
        path.write_text(text)
        ids.append(id_of(model=Projected(path=path)))
    assert ids[0] == ids[2] != ids[1]


@pytest.mark.parametrize("name", ["builtins", "types", "wave", "__main__"])
def test_a_class_counts_whatever_module_it_claims(name, monkeypatch, tmp_path):
    module = types.ModuleType("wave")
    module.__file__ = str(tmp_path / "wave.py")
    monkeypatch.setitem(sys.modules, "wave", module)

    def made(stretch):
        module.Mine = type("Mine", (FeatureModel,), {"__module__": name, "stretch": stretch})
        return id_of(model=module.Mine())

    assert made(1) == made(1) != made(2)


def holding(value):
    return lambda: value


def linear(seed):
    layer = torch.nn.Linear(2, 2)
    layer.load_state_dict({"weight": torch.eye(2) * seed, "bias": torch.zeros(2)})
    return layer


def looped(value):
    cycle = [value]
    cycle.append(cycle)
    return cycle


@pytest.mark.parametrize(
    "make",
    [
        holding,
        linear,
        looped,
        lambda k: functools.partial(torch.nn.Dropout, p=k / 10),
        lambda k: functools.cache(holding(k)),
        lambda k: torch.no_grad()(holding(k)),
        lambda k: linear(k).forward,
        lambda k: torch.eye(3).to_sparse() * k,
        lambda k: torch.full((2, 1), k, dtype=torch.bfloat16).T[:, :1],
        lambda k: torch.zeros(2, dtype=(torch.float32, torch.int32)[k - 1]),
        lambda k: np.zeros(6).reshape(k, -1),
        lambda k: np.ma.masked_equal([1, 2], k),
        lambda k: np.array(["a", k], dtype=object),
        lambda k: np.random.default_rng(k),
        lambda k: pd.DataFrame({"a": [1.0, k], "b": ["x", "y"]}),
        lambda k: torch.utils.data.TensorDataset(torch.ones(3, 2), torch.full((3,), k)),
        lambda k: torch.utils.data.Subset(range(9), [0, k]),
        lambda k: EarlyStopping("test_mse", patience=k),
        lambda k: LambdaCallback(on_train_start=holding(k)),
    ],
)
def test_a_fingerprint_follows_content(make):
    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))


values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | st.sampled_from([0.0, 1.0, "", "1", b"1"]),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text("ab"), inner),
    max_leaves=4,
)


@given(st.lists(values))
def test_plain_values_share_a_fingerprint_only_if_they_print_alike(some):
    pairs = {(repr(value), fingerprint(value)) for value in some}
    assert len(pairs) == len(dict(pairs)) == len({second for _, second in pairs})


@pytest.mark.parametrize("value", [threading.Lock(), (k for k in range(3)), sys.__stdout__])
def test_what_cannot_be_read_is_never_taken_for_the_same(value):
    assert fingerprint(holding(value)) != fingerprint(holding(value))


def test_what_cannot_be_identified_runs_but_is_never_reused(tmp_path):
    lock = threading.Lock()

    def make(width, inputs, outputs):
        with lock:
            return factory(torch.nn.Tanh)(width, inputs, outputs)

    experiment = Experiment(model=MLP(network=make), data=Wave(), solver=GD(epochs=2), out=tmp_path)
    first, second = (sweep(experiment, width=[2, 3]) for _ in range(2))
    assert (first.status != "failed").all() and first["model.network.code"].nunique() == 1
    assert len({*first.point, *second.point}) == 4


def test_a_fingerprint_is_the_same_in_every_process():
    program = (
        "from ddtorch.ids.fingerprints import fingerprint\n"
        "NAMES = {'a', 'b', 'c', 'd'}\n"
        "class Mine:\n"
        "    def pick(self, x): return [k for k in x if k in NAMES or k in {'e', 'f', 'g'}]\n"
        "print(fingerprint(Mine()))"
    )
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(printed) == 1
