"""CoCoA and LeapingGD in a plain torch loop."""

import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import printed_cocoa, svd_solve

from ddtorch import InputError
from ddtorch.optim import CoCoA, LeapingGD


def problem(rows, columns):
    rng = np.random.default_rng(columns)
    return [rng.standard_normal(shape) for shape in ((rows, columns), (rows, 2), (columns, 2))]


def cocoa(A, y, start, sizes, **options):
    optimizer = CoCoA([block.clone() for block in torch.tensor(start).split(sizes)], **options)
    optimizer.set_problem(torch.tensor(A), torch.tensor(y))
    return optimizer


@given(
    st.lists(st.integers(1, 15), min_size=1, max_size=3),
    st.lists(st.integers(1, 30), min_size=1, max_size=3),
    st.sampled_from([0.0, 0.7]),
    st.sampled_from([(None, None), (1.0, None), (0.5, 5.0)]),
)
def test_rounds_are_the_printed_ones_however_they_are_counted(sizes, counts, ridge, damping):
    A, y, start = problem(8, sum(sizes))
    optimizer = cocoa(A, y, start, sizes, aggregation=damping[0], sigma=damping[1], ridge=ridge)
    for count in counts:
        optimizer.step(count=count)
    expected = printed_cocoa(A, y, sizes, sum(counts), ridge, start, *damping)
    assert_allclose(torch.cat(optimizer.parameters), expected, rtol=1e-6, atol=1e-8)


def test_cocoa_reads_values_put_into_its_parameters_and_groups():
    A, y, start = problem(8, 12)
    optimizer = cocoa(A, y, 0 * start, [5, 7])
    optimizer.step()
    optimizer.parameters[0].copy_(torch.tensor(start[:5]))
    x = torch.cat(optimizer.parameters).numpy()
    optimizer.step()
    x = printed_cocoa(A, y, [5, 7], 1, x0=x)
    assert_allclose(torch.cat(optimizer.parameters), x, atol=1e-12)

    optimizer.param_groups[1].update(aggregation=0.3, sigma=2.0, ridge=0.4)
    optimizer.step()
    first = printed_cocoa(A, y, [5, 7], 1, x0=x)[:5]
    second = printed_cocoa(A, y, [5, 7], 1, 0.4, x, 0.3, 2.0)[5:]
    assert_allclose(torch.cat(optimizer.parameters), np.vstack([first, second]), atol=1e-12)


def test_a_new_problem_starts_from_the_last_weights():
    (A, y, start), (B, z, _) = problem(8, 12), problem(5, 12)
    optimizer = cocoa(A, y, start, [5, 7])
    optimizer.step()
    optimizer.set_problem(torch.tensor(B), torch.tensor(z))
    optimizer.step()
    expected = printed_cocoa(B, z, [5, 7], 1, x0=printed_cocoa(A, y, [5, 7], 1, x0=start))
    assert_allclose(torch.cat(optimizer.parameters), expected, atol=1e-12)


def test_tensors_that_are_refilled_in_place_are_a_new_problem():
    A, y, start = map(torch.tensor, problem(8, 12))
    optimizer = LeapingGD([torch.zeros_like(start)])
    for _ in range(2):
        A[0] += 1
        optimizer.set_problem(A, y)
        optimizer.step(count=10**9)
        assert_allclose(A @ optimizer.parameters[0], y, atol=1e-10)


@pytest.mark.parametrize("ridge", [0.0, 0.3])
@pytest.mark.parametrize("columns", [5, 20])
def test_leaps_are_the_steps_of_torchs_sgd(ridge, columns):
    A, y, start = map(torch.tensor, problem(8, columns))
    stepped = start.clone().requires_grad_()
    plain, leaping = torch.optim.SGD([stepped], 0.01), LeapingGD([start.clone()], 0.01, ridge)
    leaping.set_problem(A, y)
    for leap in range(5):
        leaping.step()
        for _ in range(2**leap):
            plain.zero_grad()
            (((A @ stepped - y).square().sum() + ridge * stepped.square().sum()) / 8).backward()
            plain.step()
        assert_allclose(leaping.parameters[0], stepped.detach(), rtol=1e-10)
        with torch.no_grad():  # both go on from a value that is put in
            stepped[0] = leaping.parameters[0][0] = 1.0


def test_leaps_reach_the_minimum_norm_on_an_ill_conditioned_matrix():
    A, y, _ = problem(10, 10)
    A *= np.logspace(0, -7, 10)
    optimizer = LeapingGD([torch.zeros(10, 2, dtype=torch.float64)])
    optimizer.set_problem(torch.tensor(A), torch.tensor(y))
    for _ in range(100):
        optimizer.step()
    assert optimizer.steps_taken > 10**14
    assert_allclose(optimizer.parameters[0], svd_solve(A, y), rtol=1e-6)


def test_misuse_is_refused_in_words():
    optimizer = CoCoA([torch.zeros(2), torch.zeros(3)])
    with pytest.raises(InputError, match="set_problem"):
        optimizer.step()
    with pytest.raises(InputError, match=r"\[4\] columns"):
        optimizer.set_problem(torch.ones(6, 4), torch.ones(6))
    with pytest.raises(InputError, match="targets have shape"):
        optimizer.set_problem(torch.ones(6, 5), torch.ones(7))


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
@pytest.mark.parametrize(("kind", "sizes"), [(CoCoA, (4, 5)), (LeapingGD, (9,))])
@pytest.mark.parametrize("steps_before", [0, 2])
def test_a_copy_goes_on_as_the_original(duplicate, kind, sizes, steps_before):
    rng = np.random.default_rng(0)
    A, y = torch.tensor(rng.standard_normal((6, 9))), torch.tensor(rng.standard_normal(6))
    original = kind([torch.zeros(size).double() for size in sizes], ridge=0.1)
    for _ in range(steps_before):
        original.set_problem(A, y)
        original.step()
    twin = duplicate(original)
    for each in (original, twin):
        each.set_problem(A, y)
        each.step()
    assert_allclose(torch.cat(twin.parameters), torch.cat(original.parameters), atol=1e-12)


def test_a_block_can_be_added_to_cocoa():
    rng = np.random.default_rng(0)
    A, y = torch.tensor(rng.standard_normal((6, 9))), torch.tensor(rng.standard_normal(6))
    first, whole = ([torch.zeros(3).double() for _ in range(3)] for _ in range(2))
    grown, expected = CoCoA(first[:2], ridge=0.1), CoCoA(whole, ridge=0.1)
    grown.set_problem(A[:, :6], y)
    grown.step()
    grown.add_param_group({"params": [first[2]]})
    for block, values in zip(whole, first, strict=True):
        block.copy_(values)
    for each in (grown, expected):
        each.set_problem(A, y)
        each.step(count=3)
    assert_allclose(torch.cat(first), torch.cat(whole), atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "key"), [(CoCoA, "ridge"), (LeapingGD, "ridge"), (LeapingGD, "lr")]
)
def test_a_negative_setting_is_refused(kind, key):
    with pytest.raises(ValueError, match=f"{key}=-1 must be at least 0"):
        kind([torch.zeros(2)], **{key: -1})
