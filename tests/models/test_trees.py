import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import mse
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from ddtorch import Experiment, sweep
from ddtorch.data import Digits, Gaussian
from ddtorch.draws import Draws
from ddtorch.models import AdaBoost, Boosting, Forest, trees

DATA = Digits(n=200, n_test=200)
ONE = Draws(0, (0,))
SEEDS = (ONE.generators("trees")[0].random(20) * 2**32).astype(np.int64).tolist()


def arrays():
    problem = DATA.sample(ONE)
    return [part[0].numpy() for part in (problem.inputs.whole(), problem.targets, *problem.test)]


def tree(leaves, seed):
    return DecisionTreeRegressor(max_leaf_nodes=leaves, max_features="sqrt", random_state=seed)


def test_a_forest_grown_once_equals_refitting_at_each_size():
    x, y, x_test, y_test = arrays()
    for row in sweep(
        Experiment(model=Forest(), data=DATA), width=[2, 9, 40, 200], model__trees=[1, 4]
    ).to_dict("records"):
        predicted = np.mean(
            [
                tree(row["width"], seed).fit(x, y).predict(x_test)
                for seed in SEEDS[: row["model.trees"]]
            ],
            0,
        )
        assert_allclose(row["test_mse"], mse(predicted - y_test))


def test_boosting_adds_rounds_and_then_averages_models():
    x, y, x_test, y_test = arrays()

    def boosted(seeds):
        residual, predicted = y, 0
        for seed in seeds:
            fitted = tree(10, seed).fit(x, residual)
            residual, predicted = (
                residual - 0.85 * fitted.predict(x),
                predicted + 0.85 * fitted.predict(x_test),
            )
        return predicted

    rows = sweep(Experiment(model=Boosting(rounds=5), data=DATA), width=[30, 50, 100])
    expected = [
        boosted(SEEDS[:3]),
        boosted(SEEDS[:5]),
        (boosted(SEEDS[:5]) + boosted(SEEDS[5:10])) / 2,
    ]
    assert_allclose(rows.test_mse, [mse(each - y_test) for each in expected])


def test_adaboost_votes_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((150, 1)).astype(np.float32)  # one input leaves no random choice
    labels = np.digitize(x[:, 0] + rng.normal(0, 0.5, 150), [-0.5, 0.5])
    members = list(AdaBoost(depth=2).members(x, np.eye(3)[labels], 4, SEEDS[:6]))
    peer = AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=6).fit(x, labels)
    assert_allclose([member.share for member in members], peer.estimator_weights_)
    assert np.array_equal(
        sum(member.predict(x, 4) for member in members).argmax(1), peer.predict(x)
    )


def test_each_tree_of_a_sweep_is_grown_once(monkeypatch):
    calls, grown = [], trees._grown
    monkeypatch.setattr(trees, "_grown", lambda *a, **k: calls.append(1) or grown(*a, **k))
    sweep(Experiment(model=Forest(), data=DATA), width=[5, 50, 200, 400, 1000])
    assert len(calls) == 5


def test_averaging_interpolating_trees_lowers_the_test_error():
    rows = sweep(Experiment(model=Forest(), data=DATA, trials=3), width=[200, 4000])
    assert not rows.train_mse.round(12).any()
    one, many = rows.groupby("width").test_error.mean()
    assert many < one / 2


@pytest.mark.parametrize("model", [Forest(trees=10), Boosting(rate=0.2)])
def test_fake_inputs_hurt_trees_on_regression(model):
    rows = sweep(
        Experiment(model=model, data=Gaussian(dim=2, n_test=300), width=200), fake_features=[0, 50]
    )
    assert rows.test_mse[0] < rows.test_mse[1]
