import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import ddtorch
from ddtorch import Experiment, sweep
from ddtorch.data import Gaussian
from ddtorch.engines.workspace import Workspace
from ddtorch.models import MLP, NTK, RFF, Frozen
from ddtorch.solvers import GD, LMMSE, SGD, CoCoA, Exact
from tests.linalg.test_path import KINDS, make
from tests.models.test_linear import SMALL

CORRELATED = Gaussian(n=20, dim=64, covariance="autoregressive")
EXPERIMENTS = [
    Experiment(data=SMALL, solver=Exact(), loo=True, intercept=True, trials=2),
    Experiment(data=SMALL, solver=GD()),
    Experiment(data=SMALL, solver=CoCoA(rounds=300), partitions=2),
    *(Experiment(model=RFF(), data=SMALL, solver=kind()) for kind in (Exact, GD, CoCoA)),
    Experiment(model=RFF(kernel_limit=True), data=SMALL, solver=Exact(), ridge=0.1, pool=200),
    Experiment(model=RFF(), data=SMALL, solver=SGD(epochs=3, batch_size=7), ridge=0.1),
    Experiment(model=Frozen(), data=SMALL, solver=SGD(epochs=3, lr=0.01, momentum=0.5)),
    Experiment(model=NTK(), data=SMALL, solver=Exact()),
    Experiment(model=MLP(dtype="float64"), data=SMALL, solver=SGD(epochs=3, batch_size=7)),
    Experiment(data=CORRELATED, solver=Exact(), ridge="loo", bias_variance=True, fake_features=3),
    Experiment(data=CORRELATED, solver=LMMSE(noise_var=np.arange(1.0, 21))),
    Experiment(solver=CoCoA(rounds=3, dropout=0.2, local="coordinate"), partitions=2, tasks=2),
]
WIDTHS = [5, 30, 64]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_no_tensor_is_left_to_the_default_device(experiment):
    """A tensor made without naming its device would stay on the CPU in a run on a GPU. Here it
    lands on `meta`, which has no values, and the fit fails."""
    expected = sweep(experiment, width=WIDTHS, device="cpu")
    with torch.device("meta"):
        rows = sweep(experiment, width=WIDTHS, device="cpu")
    assert rows.test_mse.notna().all()
    assert_allclose(rows.test_mse, expected.test_mse, rtol=1e-12)


@needs_gpu
@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_cuda_gives_the_cpu_numbers(experiment):
    cpu, cuda = (sweep(experiment, width=WIDTHS, device=device) for device in ("cpu", "cuda"))
    assert_allclose(cuda.test_mse, cpu.test_mse, rtol=1e-6)
    assert Workspace([Experiment(device="cuda").resolve()], (0,)).design().train.whole().is_cuda


@needs_gpu
@pytest.mark.parametrize("width", [400, 20])
def test_cuda_takes_the_steps_of_a_lone_fit_with_one_output(width):
    """Its weights are a single row, whose strides cuBLAS is particular about."""
    experiment = Experiment(data=Gaussian(n=50), solver=SGD(), width=width)
    cpu, cuda = (sweep(experiment, device=device).iloc[0] for device in ("cpu", "cuda"))
    assert cuda.status == "ok" and (width < 50 or cuda.min_norm_distance < 1e-6)
    assert_allclose(cuda.test_mse, cpu.test_mse, rtol=1e-5)


@needs_gpu
@pytest.mark.parametrize("kind", KINDS)
def test_cuda_gives_the_cpu_curve_on_rank_deficient_arrays(kind):
    arrays = make(kind, 40, 200)
    on_gpu = [torch.tensor(array, device="cuda") for array in arrays]
    assert ddtorch.solve(*on_gpu[:2]).is_cuda
    assert_allclose(
        ddtorch.risk_curve(*on_gpu).test_mse, ddtorch.risk_curve(*arrays).test_mse, rtol=1e-6
    )
