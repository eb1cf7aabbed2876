"""A linear classifier's stage."""

import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from ddtorch import Experiment, load_model, sweep
from ddtorch.data import Digits
from ddtorch.engines.workspace import Workspace
from ddtorch.models import RFF


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("pairs", [False, True])
def test_separable_classes_end_once_they_are_interpolated(pairs, tmp_path):
    data = Digits(n=60, n_test=100, pairs=pairs)
    experiment = Experiment(model=RFF(loss="cross_entropy"), data=data, width=200)
    row = sweep(experiment, out=tmp_path).iloc[0]
    assert row.status == "ok" and pd.read_csv(tmp_path / "history.csv").time.max() < 300
    problem = Workspace([experiment.resolve()], (0,)).problem()
    chances = torch.tensor(load_model(tmp_path).scores(16 * problem.inputs.whole()[0].cpu()))
    assert (chances * problem.targets[0].cpu()).sum(1).min() > 0.5
    assert_allclose(sweep(experiment, engine="lightning").test_loss[0], row.test_loss)
