"""No row is lost for being a copy, and none is scored by a fit that has seen its copy."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from ddtorch import Experiment, InputError, RidgeWidthCV, sweep
from ddtorch.data import Table
from ddtorch.data.tables.copies import originals
from ddtorch.draws import Draws
from ddtorch.models import RFF, Kernel
from ddtorch.search.penalties import PenaltyPath
from ddtorch.solvers import Exact


def copied(times, inputs=3):
    """Rows of pure noise in a random order. Each has its own y, and comes `times` times."""
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.standard_normal((len(times), inputs + 1)).round(6), times, 0)
    return pd.DataFrame(rng.permutation(rows), columns=[*(f"x{j}" for j in range(inputs)), "y"])


def table(tmp_path, frame, **keys):
    frame.to_csv(tmp_path / "t.csv", index=False)
    return Table(path=tmp_path / "t.csv", target="y", **keys)


def values(targets):
    return targets.flatten().tolist()


@pytest.mark.parametrize("times", [[3] * 41, [1] * 50 + [2] * 9 + [3, 3, 7], [2, 3, 5] * 9])
def test_every_trial_splits_all_the_rows_alike_and_parts_no_copies(tmp_path, times):
    data, tested = table(tmp_path, frame := copied(times)), set()
    assert abs(data.test_rows - len(frame) / 5) < 2
    for trial in range(20):
        problem = data.sample(Draws(0, (trial,)))
        train, test = values(problem.targets), values(problem.test[1])
        assert (len(train), len(test)) == (data.samples(), data.test_rows)
        assert sorted(train + test) == sorted(frame.y) and set(train).isdisjoint(test)
        tested.update(test)
    assert len(tested) > 0.85 * len(times)


def test_keep_splits_copies_as_it_does_any_rows(tmp_path):
    data, draws = table(tmp_path, frame := copied([3] * 40), repeats="keep"), Draws(0, (0,))
    order = draws.generators("train")[0].permutation(120)
    problem = data.sample(draws)
    assert values(problem.targets) + values(problem.test[1]) == frame.y[order].tolist()


@pytest.mark.parametrize(("rows", "flipped"), [(3000, 0.1), (3000, 0), (300, 0), (150, 0.1)])
def test_rows_from_a_few_patterns_are_ordinary_rows(tmp_path, rows, flipped):
    rng = np.random.default_rng(0)
    drawn = rng.integers(0, 40, rows)
    frame = pd.DataFrame(rng.integers(0, 3, (40, 10))[drawn]).add_prefix("x")
    data = table(tmp_path, frame.assign(y=(drawn % 2) ^ (rng.random(rows) < flipped)))
    assert f"kept {rows:,} of {rows:,} rows." in data.account()
    if rows == 3000:
        problem = data.sample(Draws(0, (0,)))
        tree = DecisionTreeClassifier().fit(problem.inputs.whole()[0], problem.targets[0].argmax(1))
        error = 1 - tree.score(problem.test[0][0], problem.test[1][0].argmax(1))
        assert abs(error - flipped) <= 4 * (flipped * (1 - flipped) / 600) ** 0.5


@pytest.mark.parametrize("times", [2, 10])
def test_copies_are_told_from_rows_that_repeat_by_chance(times):
    rng = np.random.default_rng(0)
    for rows in (rng.standard_normal((40, 11)), rng.integers(0, 3, (40, 11)).astype(float)):
        assert_array_equal(originals(np.tile(rows, (times, 1)), 10), np.tile(range(40), times))
    assert_array_equal(originals(rng.integers(0, 3, (500, 3)).astype(float), 2), range(500))


@pytest.mark.parametrize("width", [2, 9, 30])
@pytest.mark.parametrize("ridge", [1e-12, 0.7])
def test_the_search_leaves_copies_out_together(width, ridge):
    rng = np.random.default_rng(0)
    A, y, counts = rng.normal(2, 1, (12, width)), rng.normal(1, 1, (12, 2)), rng.integers(1, 5, 12)
    path = PenaltyPath(torch.tensor(A), torch.tensor(y), [ridge], torch.tensor(counts).double())
    group = np.repeat(range(12), counts)
    A, y, peer, losses = A[group], y[group], Ridge(ridge, solver="svd"), path.losses()
    left_out = cross_val_predict(peer, A, y, groups=group, cv=LeaveOneGroupOut())
    assert_allclose(losses.squared.mean(), ((left_out - y) ** 2).sum(1).mean(), rtol=1e-6)
    assert_allclose(losses.wrong.mean(), np.mean(left_out.argmax(1) != y.argmax(1)))
    weights, intercept = path.fit(0)
    assert_allclose(A @ weights.numpy() + intercept.numpy(), peer.fit(A, y).predict(A))
    assert_allclose(losses.train_mse, ((peer.predict(A) - y) ** 2).sum(1).mean(), atol=1e-12)


def test_the_estimator_fits_every_row_and_is_not_flattered():
    frame = copied([1, 2, 4] * 15)
    x, y = frame.drop(columns="y"), frame.y
    peer = make_pipeline(StandardScaler(), Ridge(5)).fit(x, y)
    ours = RidgeWidthCV("linear", ridges=[5]).fit(x, y)
    assert_allclose(ours.predict(x), peer.predict(x))
    left_out = cross_val_predict(Ridge(5), peer[0].transform(x), y, groups=y, cv=LeaveOneGroupOut())
    assert_allclose(ours.loo_mse_, np.mean((left_out - y) ** 2))


def left_out_in_groups(gram, y, ridge, intercept):
    """The MSE of kernel ridge regression, refitted without each row and its copies."""
    errors = np.empty(len(y))
    for kept, out in LeaveOneGroupOut().split(y, groups=y):
        ones = np.full((len(kept), 1), float(intercept))
        system = np.block(
            [[gram[np.ix_(kept, kept)] + ridge * np.eye(len(kept)), ones], [ones.T, 0]]
        )
        duals = np.linalg.pinv(system, 1e-12, hermitian=True) @ np.append(y[kept], 0)
        errors[out] = gram[np.ix_(out, kept)] @ duals[:-1] + duals[-1] - y[out]
    return np.mean(errors**2)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ridge", [0.0, 0.3, "loo"])
@pytest.mark.parametrize("width", [4, 60, None])
def test_a_rows_leave_one_out_error_leaves_its_copies_out(tmp_path, width, ridge, intercept):
    data = table(tmp_path, copied([1, 2, 4] * 6))
    model, problem = RFF() if width else Kernel(), data.sample(Draws(0, (0,)))
    keys = {"width": width, "ridge": ridge, "intercept": intercept}
    row = sweep(Experiment(data=data, model=model, solver=Exact(), **keys)).iloc[0]
    x = problem.inputs.whole()
    if width:
        features = model.features(x, model.draw(problem, 0, width))[0] * model.scale(width)
    gram = features @ features.T if width else model.limit(problem).between(x, x)[0]
    y = problem.targets.flatten().numpy()
    expected = left_out_in_groups(gram.numpy(), y, row.ridge_value, intercept)
    assert_allclose(row.loo_mse, expected, rtol=1e-6)


def test_copies_stay_copies_under_label_noise_and_fake_features(tmp_path):
    problem = table(tmp_path, copied([3] * 40), label_noise=0.5).sample(Draws(0, (0,)))
    assert len(torch.cat([problem.padded_inputs(2), problem.targets], 2)[0].unique(dim=0)) == 32


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("Id", np.arange(1, 151)),
        ("t", np.arange(150)),
        ("customer", np.arange(5001, 5151)),
        ("PassengerId", np.random.default_rng(0).permutation(9999)[:150]),
        ("Row no.", np.random.default_rng(0).permutation(170)[:150]),
    ],
)
def test_row_numbers_are_set_aside_and_hide_no_copies(tmp_path, name, numbers):
    frame = copied([3] * 50)
    plain = table(tmp_path, frame).content
    numbered = table(tmp_path, frame := frame.assign(**{name: numbers}))
    assert numbered.content.fingerprint == plain.fingerprint
    assert f"row numbers, unless named in data.numbers: {name}" in numbered.account()
    assert_array_equal(table(tmp_path, frame, numbers=name).content.rows[:, 3], numbers)


def test_years_measurements_and_a_lone_count_are_inputs(tmp_path):
    whole = np.random.default_rng(0).permutation(9999)[:150]
    others = {"year": range(1870, 2020), "paid": whole, "Reynolds number": whole, "id": whole % 3}
    frame = copied([1] * 150)
    assert table(tmp_path, frame.assign(**others)).inputs == 7
    assert table(tmp_path, frame[["y"]].assign(t=range(150))).inputs == 1


@pytest.mark.parametrize("times", [[1] * 100, [1, 3, 4] * 13])
@pytest.mark.parametrize("n", [30, 31, 32])
def test_the_rows_after_the_training_rows_are_new_and_scaled_like_them(tmp_path, times, n):
    data, draws = table(tmp_path, frame := copied(times), n=n), Draws(3, (1,))
    problem, by_target = data.sample(draws), frame.drop_duplicates().set_index("y")
    scaler = StandardScaler().fit(by_target.loc[values(problem.targets)])
    for count in (7, data.pool_rows - n):
        inputs, targets = data.rows_after(draws, count)
        assert inputs.shape == (1, count, 3) and targets.shape == (1, count, 1)
        assert set(values(targets)).isdisjoint(values(problem.targets) + values(problem.test[1]))
        assert_allclose(inputs[0], scaler.transform(by_target.loc[values(targets)]))
    with pytest.raises(InputError, match=r"data\.n"):
        data.rows_after(draws, count + 1)


def test_the_rows_after_are_no_copies_of_a_test_files_rows(tmp_path):
    frame = copied([1] * 100)
    frame[:30].to_csv(test_path := tmp_path / "test.csv", index=False)
    _, targets = table(tmp_path, frame, n=40, test_path=test_path).rows_after(Draws(0, (0,)), 60)
    assert set(values(targets)).isdisjoint(frame.y[:30])


def test_the_rows_after_have_the_labels_of_a_longer_training_set(tmp_path):
    frame, draws = copied([1] * 100).assign(y=lambda rows: rows.y > 0), Draws(0, (0,))
    _, noisy = table(tmp_path, frame, n=30, label_noise=0.5).rows_after(draws, 40)
    assert_array_equal(
        noisy, table(tmp_path, frame, label_noise=0.5).sample(draws).targets[:, 30:70]
    )
    assert not noisy.equal(table(tmp_path, frame, n=30).rows_after(draws, 40)[1])


def test_copies_move_the_threshold_and_rule_out_a_pools_theory(tmp_path):
    data = table(tmp_path, copied([3] * 60, inputs=8))
    rows = sweep(data=data, model=RFF(), solver=Exact(), width=[20, 47, 100], pool=144)
    assert rows.threshold[0] == rows.width[rows.test_mse.idxmax()] == 47
    assert "theory_mse" not in rows and rows.theory_gap.str.contains("copies").all()


@pytest.mark.parametrize("name", ["id", "t"])
@pytest.mark.parametrize("cell", [np.nan, 5])
def test_one_wrong_row_number_hides_no_copy(tmp_path, name, cell):
    frame = copied([3] * 20)
    frame[name] = np.where(frame.index == 5, cell, frame.index + 1)
    data = table(tmp_path, frame)
    assert data.inputs == 3 and data.distinct_share == 1 / 3


@pytest.mark.parametrize("proof", ["column", "test file"])
def test_open_dates_take_the_order_that_others_prove(tmp_path, proof):
    days = np.arange(1, 11)
    frame = pd.DataFrame({"day": [f"{day:02}/01/1970" for day in days], "y": days + 0.5})
    frame.assign(day="25/03/1970").to_csv(tmp_path / "test.csv", index=False)
    frame = frame.assign(other="25/03/1970") if proof == "column" else frame
    frame.to_csv(tmp_path / "train.csv", index=False)
    test = None if proof == "column" else tmp_path / "test.csv"
    data = Table(path=tmp_path / "train.csv", test_path=test, target="y")
    assert data.content.rows[:, 0].tolist() == (days - 1).tolist()
