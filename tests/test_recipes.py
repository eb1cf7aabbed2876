"""Each experiment's claim, on a smaller run of the same command."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from ddtorch import load_results, theory
from ddtorch.cli.main import CONF
from ddtorch.draws import Draws
from ddtorch.sweeps.run import Sweep
from ddtorch.views import style

CLAIMS = {}
NEEDS_MNIST = {
    path.stem
    for path in (CONF / "experiment").glob("*.yaml")
    if "/data: mnist\n" in path.read_text()
}
BLOCK = "solver.first_block"


def claim(smaller=""):
    return lambda check: CLAIMS.setdefault(check.__name__, (smaller, check))


def medians(rows, x, by=None, score="test_mse"):
    return (
        rows.groupby(x)[score].median()
        if by is None
        else rows.groupby([x, by])[score].median().unstack()
    )


def peaks_at(curve, *places):
    return set(curve.nlargest(len(places)).index) == set(places)


@claim("trials=20")
def legendre(rows):
    curve = medians(rows, "width")
    assert peaks_at(curve, 15) and curve[30] < curve[15] / 1e4
    assert rows.query("width >= 15").train_mse.median() < 1e-18


@claim("trials=20")
def missing_features(rows):
    curves = medians(rows, "width", "n")
    assert peaks_at(curves[30], 30) and peaks_at(curves[60], 60)


@claim("trials=50")
def fake_features(rows):
    assert medians(rows, "fake_features")[120] < medians(rows, "fake_features")[0] / 2


@claim("trials=10 fake_features=40")
def assumed_noise(rows):
    assert medians(rows, "solver.noise_var").is_monotonic_decreasing


@claim("trials=20 ridge=0.01,30")
def ridge_fake_features(rows):
    risk = medians(rows, "ridge", "fake_features")
    assert risk[20][0.01] > 10 * risk[20][30] and risk[400][0.01] < 1.1 * risk[400][30]
    assert (rows.test_mse < rows.bound_mse).all()


@claim(f"trials=8 {BLOCK}=10,50,75,100,140")
def partition(rows):
    assert all(
        peaks_at(curve, 50, 100) for _, curve in medians(rows, BLOCK, "solver.rounds").items()
    )
    assert rows.central_mse.max() < 1.2


@claim(f"trials=8 {BLOCK}=5,55,200,345")
def partition_correlated(rows):
    assert all(peaks_at(curve, 55, 345) for _, curve in medians(rows, BLOCK, "data.rho").items())
    assert (rows.test_mse < rows.bound_mse).all() and np.isfinite(rows.bound_mse).any()


@claim(f"trials=8 {BLOCK}=10,50,75,100")
def partition_subgaussian(rows):
    assert all(
        peaks_at(curve, 50, 100) for _, curve in medians(rows, BLOCK, "data.entries").items()
    )


@claim(f"trials=1 data.n_test=500 {BLOCK}=150,300,450,600")
def partition_mnist(rows):
    assert peaks_at(medians(rows, BLOCK, score="test_error"), 300, 600)


@claim(f"trials=8 {BLOCK}=50")
def cocoa_ridge(rows):
    assert medians(rows, "ridge")[0] > 10 * medians(rows, "ridge")[20]
    assert medians(rows, "ridge", score="min_norm_distance").is_monotonic_decreasing


@claim("trials=3 passes=1,8")
def forgetting(rows):
    lost = medians(rows, "passes", "partitions", "forgetting")
    assert (lost.loc[8] < lost.loc[1] / 1000).all()


@claim("tasks=2,8,12")
def total_samples(rows):
    assert peaks_at(medians(rows, "tasks", "partitions", "forgetting")[2], 8)
    assert medians(rows, "tasks", "partitions")[4][12] > 10


@claim("trials=4 partitions=1,4,16")
def best_nodes(rows):
    best = (
        rows.groupby(["partitions", "data.similarity", "tasks"])
        .test_mse.mean()
        .unstack([1, 2])
        .idxmin()
    )
    assert best[0, 16] > best[1, 16] > best[1, 2]


@claim("trials=1 passes=1,4 partitions=2 width=600")
def continual_mnist(rows):
    assert (rows[["forgetting", "test_error"]].diff().iloc[1] < 0).all()


@claim("data.n=200 data.n_test=1000 width=50,100,200,400,4000")
def belkin_rff(rows):
    assert all(
        peaks_at(medians(rows, "width", score=score), 200)
        for score in ("test_error", "test_mse", "weight_norm")
    )
    assert_allclose(rows.test_mse.iloc[-1], rows.kernel_mse.iloc[-1], rtol=0.15)


@claim("data.n=200 data.n_test=1000 width=50,100,200,400,4000")
def belkin_relu(rows):
    assert peaks_at(medians(rows, "width"), 200) and medians(rows, "width").idxmin() == 4000


@claim("trials=1 width=3,11,40,110")
def two_layer(rows):
    tiny, small, peak, wide = rows[["test_mse", "test_error"]].to_numpy()
    assert 1 < rows.params[2] / rows.threshold[2] < 1.5 and rows.train_error[3] == 0
    assert (small < tiny).all() and (small < peak).all() and (wide < 0.75 * peak).all()


@claim("data.n=1000 width=2,10,55,400 solver.epochs=400 solver.logs=2")
def mnist1d(rows):
    tiny, small, peak, wide = rows.test_error
    assert (rows.train_error == 0).tolist() == [False, False, True, True]
    assert small < tiny and small + 0.04 < peak and wide < peak - 0.04


@claim(
    "data=digits data.n=640 data.n_test=1000 solver.lr=0.01 solver.logs=0 width=2,6 "
    "solver.epochs=12,70"
)
def deep_double_descent(rows):
    # On so few images the threshold is at width 2, and leaves no room for a first descent.
    test, train = (medians(rows, "width", "solver.epochs", f"{s}_error") for s in ("test", "train"))
    assert train[70][6] == 0 and train[70][2] < 0.05
    assert test[70][2] > test[70][6] + 0.05 and test[70][2] > test[12][2] + 0.05


@claim("trials=1 width=8,16,24,32")
def weight_reuse(rows):
    train, test = (
        medians(rows, "width", "model.reuse", score).loc[32] for score in ("train_mse", "test_mse")
    )
    assert train[True] < train[False] and test[True] > test[False]


@claim("trials=1 width=2000,20000")
def forest(rows):
    assert rows.train_mse.max() < 1e-20 and rows.test_error[1] < rows.test_error[0] / 2


@claim("data.n=500 data.n_test=1000 width=100,2000,6000")
def boosting(rows):
    assert peaks_at(medians(rows, "width"), 2000)


@claim("trials=1 width=100")
def adaboost(rows):
    stumps, deep = rows.itertuples()
    assert deep.train_error == 0 and deep.test_error < stumps.test_error / 2


@claim("trials=30 width=130,200,500 data.signal=1,4")
def isotropic(rows):
    curves = medians(rows, "width", "data.signal")
    assert (
        curves[4].idxmin() == 100 * theory.second_descent_minimum(4)
        and curves[1].is_monotonic_decreasing
    )


@claim("trials=20 data.decay=0.5,5")
def signal_decay(rows):
    best = medians(rows, "width", "data.decay").idxmin()
    assert best[0.5] > 100 > best[5]


@claim("trials=10")
def signal_band(rows):
    assert medians(rows, "width").idxmin() > 200


@claim("trials=10 width=40,100,200,500")
def optimal_ridge(rows):
    tuned = medians(rows[rows.ridge == "optimal"], "width", "data.signal")
    assert all(curve.is_monotonic_increasing for _, curve in tuned.items())
    assert peaks_at(medians(rows[rows.ridge == 0], "width"), 100)


@claim("trials=20")
def optimal_ridge_decay(rows):
    assert medians(rows, "width", "data.decay").idxmin().between(50, 200).all()


@claim("trials=10 width=50,100,200,300")
def nonlinear_features(rows):
    for _, curve in medians(rows, "width", "data.activation", "variance").items():
        assert peaks_at(curve, 100) and curve[300] < curve[200]


@claim("trials=20 width=50,300 data.rho=0,0.8")
def autoregressive(rows):
    bias, variance = (medians(rows, "width", "data.rho", score) for score in ("bias", "variance"))
    assert bias[0.8][300] < bias[0][300] and variance[0.8][300] > variance[0][300]
    assert_allclose(variance[0.8][50], variance[0][50])


@claim("width=80,200,400")
def loo_ridge(rows):
    means = rows.groupby("point")[["test_mse", "theory_mse"]].mean()
    assert_allclose(means.test_mse, means.theory_mse, rtol=0.05)


@claim("width=4,13,50,100,400")
def linearisation(rows):
    curves = medians(rows, "width", "model")
    assert (
        peaks_at(curves.ntk, 13)
        and peaks_at(curves.frozen, 100)
        and curves.mlp.max() < 1
        and curves.loc[400].max() < 1.3 * curves.loc[400].min()
    )
    frozen = (
        rows.query("model == 'frozen' and width != 100").groupby("width").mean(numeric_only=True)
    )
    assert_allclose(frozen.theory_mse, frozen.test_mse, rtol=0.15)


@claim("solver.epochs=1,3,10,30,1000,100000")
def early_stopping(rows):
    stopped, ridge = (
        medians(rows, "solver.epochs", score=s) for s in ("test_mse", "matched_ridge_mse")
    )
    assert (stopped / ridge).between(1 / 2, 2).all()
    assert_allclose(stopped.min(), ridge.min(), rtol=0.1)


@claim("width=100,200,400 solver.epochs=100,100000000")
def epoch_wise(rows):
    curves = medians(rows, "width", "solver.epochs")
    assert curves[100].is_monotonic_decreasing and peaks_at(curves[10**8], 200)


@claim("data.n_test=3000 trials=4 width=100,300,700,1000")
def mnist_prediction(rows):
    means = rows.groupby("width")[["test_mse", "theory_mse"]].mean()
    assert_allclose(means.theory_mse, means.test_mse, rtol=0.1)


def over_measured(rows, keys, score="mse"):
    means = rows.groupby(keys)[[f"theory_{score}", f"test_{score}"]].mean()
    return means[f"theory_{score}"] / means[f"test_{score}"]


@claim("trials=10 data.n=15,40,120,400,1000 data.n_test=300")
def random_feature_theory(rows):
    bare, penalised = (curve for _, curve in medians(rows, "n", "ridge").items())
    assert peaks_at(bare, 40, 400) and peaks_at(penalised, 40)
    assert penalised[400] < penalised[120]
    assert_allclose(over_measured(rows.query("n not in (40, 400)"), "point"), 1, rtol=0.1)


@claim("trials=2 data.n=30,100,300 pool=700")
def kernel_curves(rows):
    assert (medians(rows, "n", "model.kernel").diff().dropna() < 0).all(axis=None)
    assert (rows.train_mse < 1e-12).all()
    assert_allclose(over_measured(rows, "point"), 1, rtol=0.15)


@claim("trials=4 width=50,100 ensemble=1,20")
def ensembles(rows):
    for score in ("test_mse", "theory_mse"):
        one, many = medians(rows, "width", "ensemble", score).loc[100]
        assert many < one / 4


@claim("trials=6 fake_features=10,115,280,600")
def logistic(rows):
    errors = medians(rows, "params", "model.loss", "test_error")
    assert errors.squared[300] > 0.45 and errors.cross_entropy[300] < errors.cross_entropy[620]
    assert (rows[rows["model.loss"] == "cross_entropy"].query("params > 130").margin > 0).all()
    assert ((rows.theory_error - rows.test_error).groupby(rows.point).mean().abs() < 0.03).all()


@claim("width=100,200,400 solver.epochs=100,1000 solver.logs=0")
def descent_theory(rows):
    curves = medians(rows, "width", "solver.epochs")
    assert curves[100].is_monotonic_increasing and peaks_at(curves[1000], 200)
    assert_allclose(over_measured(rows, "point"), 1, rtol=0.1)


@claim("trials=1 width=40,140,200,300,700")
def effective_parameters(rows):
    rows = rows.set_index("width")
    assert_allclose(rows.effective_params, [40, 140, 200, 200, 200])
    assert peaks_at(rows.effective_params_test, 200) and peaks_at(
        -rows.smallest_singular_value, 200
    )
    assert rows.effective_params_test[700] < rows.effective_params_test[300]


@claim("trials=2 width=5,100,600")
def bridge(rows):
    risks = medians(rows, "width", "model")
    kernel = rows.query("model == 'kernel'")[["test_mse", "theory_mse"]].mean()
    assert_allclose(risks.loc[600, ["mlp", "ntk"]], kernel.test_mse, rtol=0.1)
    assert_allclose(kernel.theory_mse, kernel.test_mse, rtol=0.1)
    assert peaks_at(risks.ntk, 5) and peaks_at(risks.frozen, 100)
    assert rows.query("model == 'frozen'").theory_mse.notna().all()


@pytest.mark.parametrize("name", CLAIMS)
def test_the_claim_holds(name, cli, request, monkeypatch):
    if name in NEEDS_MNIST:
        request.getfixturevalue("mnist")
    saved = []  # encoding the figures would double these tests' time
    monkeypatch.setattr(style, "save", lambda figure, path, opener: saved.append(path.name))
    smaller, check = CLAIMS[name]
    cli(f"experiment={name} {smaller}")
    assert {"curve.png", "curve.pdf"} <= set(saved)
    check(load_results(cli.out))


def test_every_experiment_has_a_checked_claim():
    assert {*CLAIMS, "table"} == {path.stem for path in (CONF / "experiment").glob("*.yaml")}


@pytest.mark.parametrize(
    ("name", "n"),
    [("belkin_rff", 10_000), ("belkin_relu", 10_000), ("forest", 10_000), ("two_layer", 4000)],
)
def test_published_sizes_are_planned_within_8_gb(name, n, cli, mnist, monkeypatch):
    import pandas as pd

    planned = []
    monkeypatch.setattr(
        Sweep,
        "run",
        lambda self, execute, **_: planned.extend(self.jobs) or pd.DataFrame({"status": []}),
    )
    cli(f"experiment=published/{name}")
    assert {job.lead.n for job in planned} == {n}
    assert max(job.memory() for job in planned) < 8 * 2**30


def test_the_published_resnets_are_valid_and_fit_one_gpu_together(cli, monkeypatch):
    import pandas as pd

    from ddtorch.engines import graphs

    planned = []
    monkeypatch.setitem(graphs.RECORDERS, "cpu", None)
    monkeypatch.setattr(
        Sweep,
        "run",
        lambda self, execute, **_: planned.extend(self.jobs) or pd.DataFrame({"status": []}),
    )
    monkeypatch.setattr("ddtorch.data.CIFAR10.prepare", lambda self: None)
    monkeypatch.setattr("ddtorch.sweeps.limits.check", lambda *jobs: None)
    cli("experiment=published/deep_double_descent")
    (job,) = planned
    assert job.engine.name == "lanes" and job.lead.params == 11_171_146 and job.lead.n == 50_000
    assert job.memory() < 24 * 2**30
    zeros = torch.eye(10)[[0] * 400_000][None]
    wrong = 1 - job.lead.source.relabel(Draws(0, (0,)), zeros)[..., 0].mean()
    assert abs(wrong - 0.15) < 4 * (0.15 * 0.85 / 400_000) ** 0.5
