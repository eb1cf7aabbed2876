"""Every way to a row gives the same numbers, on random combinations of the settings.

`make fuzz FIRST=1000 COUNT=2000` runs it on that many other seeds.
"""

import os
from dataclasses import replace

import numpy as np
import pytest
from fitting import interrupted, trainer
from numpy.testing import assert_allclose
from random_settings import random_experiment

from ddtorch import build, load_model, sweep
from ddtorch.engines.workspace import Workspace
from ddtorch.scores.columns import SCORES
from ddtorch.store.results import Store
from ddtorch.sweeps import views

FIRST, COUNT = map(int, os.environ.get("DDTORCH_SEEDS", "0 60").split())
CLOSE = {"rtol": 1e-5, "atol": 1e-7}


def assert_same_rows(rows, expected, what):
    assert rows.status.tolist() == expected.status.tolist(), (what, rows.get("reason"))
    for name in SCORES:
        found, wanted = (each.get(name, np.nan * each.trial) for each in (rows, expected))
        assert_allclose(found, wanted, **CLOSE, err_msg=f"{name} of {what}")


def error_on_test_rows(module, data):
    return trainer(1).test(module, data, verbose=False)[0]["test_mse"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_every_way_to_a_row_agrees(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(views, "write_views", lambda *arguments: None)
    experiment, axes = random_experiment(seed)
    print(experiment, axes)
    rows, point = sweep(experiment), experiment.resolve()
    assert "failed" not in set(rows.status), rows.reason[0]

    assert_same_rows(sweep(experiment, engine="lightning"), rows, "engine=lightning")
    swept = sweep(experiment, **axes)
    assert "failed" not in set(swept.status), swept.reason.dropna()
    assert_same_rows(swept[swept.point == point.id].reset_index(), rows, "a sweep")

    saved = replace(experiment, engine=("auto", "lightning")[seed % 2], out=tmp_path)
    interrupted(saved, after=1 + seed % 3)
    assert_same_rows(sweep(saved), rows, "a resumed run")

    if point.tasks > 1 or (rows.status == "diverged").any():
        return  # a row is then a mean over the tasks, or holds no number
    fitted, single = load_model(tmp_path, point.model), replace(experiment, ensemble=1)
    assert_allclose(error_on_test_rows(fitted.module, build(single)[1]), rows.test_mse[0], **CLOSE)
    problem = Workspace([point], (0,)).problem()
    if not point.fake_features:  # which a saved model sets to zero
        x, y = problem.inputs.whole()[0] * fitted.encoding.get("divisor", 1), problem.targets[0]
        errors = ((fitted.scores(x) - y.numpy()) ** 2).sum(1)
        assert_allclose(errors.mean(), rows.train_mse[0], **CLOSE)
    expected = sweep(single, out=tmp_path / "single")
    epochs = point.identity.get("solver.epochs") or 100
    if point.solver.keeps_best:
        return  # a Trainer of your own keeps the last epoch
    if point.solver.label() == "cocoa":  # a row stops in the round in which it converges
        epochs = int(Store(tmp_path / "single").history().groupby("trial").step.max().iloc[-1])
    module, data = build(single, trial=point.trials - 1)
    trainer(100 if point.identity.get("solver.leap") else epochs).fit(module, data)
    assert_allclose(error_on_test_rows(module, data), expected.test_mse.iloc[-1], **CLOSE)
