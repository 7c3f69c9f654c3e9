"""Sparse gradients: how they arise, add up and are checked."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edu_optim as eo
from edu_optim import nn

gathers = st.tuples(st.sampled_from([0, 1]), st.lists(st.integers(0, 2)), st.booleans())


@given(st.lists(gathers, min_size=1, max_size=4), st.booleans())
def test_sparse_and_dense_gradients_accumulate(uses, in_one_pass):
    p, expected, losses = eo.Parameter(np.zeros((3, 3))), np.zeros((3, 3)), []
    for axis, ids, sparse in uses:
        slices = p.index_select(axis, ids, sparse=sparse)
        weights = np.arange(slices.numel()).reshape(slices.shape)
        np.add.at(expected, (slice(None),) * axis + (np.array(ids, int),), weights)
        losses.append((slices * weights).sum())
    for loss in [sum(losses)] if in_one_pass else losses:
        loss.backward()
    stays_sparse = all(sparse and axis == uses[0][0] for axis, _, sparse in uses)
    assert isinstance(p.grad, eo.SparseGrad) == stays_sparse
    np.testing.assert_array_equal(p.grad.to_dense(p.shape) if stays_sparse else p.grad, expected)


@pytest.mark.parametrize("sparse", [False, True])
def test_padding_row_is_zero_and_gets_no_gradient(sparse):
    table, ids = nn.Embedding(4, 1, padding_idx=-1, sparse=sparse), np.array([[3, 1], [1, 3]])
    loss = table(ids).sum()
    ids[:] = 0  # the caller refills its batch
    loss.backward()
    grad = table.weight.grad
    assert table.weight[3].item() == 0
    if sparse:
        assert (grad.indices.tolist(), grad.values.tolist()) == ([1, 1], [[1], [1]])
    else:
        assert grad.tolist() == [[0], [2], [0], [0]]


def test_sparse_gather_from_a_result_reaches_the_leaf():
    p = eo.Parameter([1.0, 1.0])
    (3 * p).index_select(0, [1, 1], sparse=True).sum().backward()
    assert p.grad.tolist() == [0, 6]


@pytest.mark.parametrize("bad", [4, -1, 2**32])
def test_id_out_of_range_is_named(bad):
    with pytest.raises(IndexError, match=f"{bad} is out of range. Use 0 to 3"):
        nn.Embedding(4, 2)([0, bad])
    with pytest.raises(IndexError, match=f"{bad} is out of range. Use 0 to 3"):
        eo.SparseGrad([0, bad], np.ones((2, 2))).to_dense((4, 2))


def test_sparse_grad_checks_kinds_and_shapes():
    grad = eo.SparseGrad(np.array([1, 1], np.int32), np.ones((2, 3)).T, axis=-1)
    assert (grad.indices.dtype, grad.axis, grad.values.flags.c_contiguous) == (np.int64, 1, True)
    assert grad.to_dense((3, 2)).tolist() == [[0, 2]] * 3
    for shape in (4, 2), (3,), (3, 2, 1):
        with pytest.raises(ValueError, match=r"values of shape \(3, 2\)"):
            grad.to_dense(shape)
    with pytest.raises(TypeError, match="integers, not float64"):
        eo.SparseGrad([1.0], [1.0])
    with pytest.raises(ValueError, match="one index for each slice"):
        eo.SparseGrad([0, 1], [1.0])


def test_sparse_parameter_speaks_in_ids_of_the_whole_table():
    p = eo.SparseParameter([70, 5, 12], [[1.0], [2.0], [3.0]], height=100)
    for _ in range(2):
        rows = nn.functional.embedding([12, 70], p, sparse=True)
        rows.sum().backward()
    assert (rows.tolist(), p.grad.indices.tolist()) == ([[3], [1]], [12, 70, 12, 70])
    p.sum().backward()
    assert p.grad.tolist() == [[3], [1], [3]]
    for absent in 0, 6, 99:
        with pytest.raises(IndexError, match=f"Row {absent} is not stored"):
            p.index_select(0, [5, absent])


@pytest.mark.parametrize(
    ("ids", "message"), [([1, 1], "1 is listed twice"), ([1, 9], "9 is out"), ([1], "one id for")]
)
def test_sparse_parameter_checks_its_ids(ids, message):
    with pytest.raises((ValueError, IndexError), match=message):
        eo.SparseParameter(ids, [1.0, 2.0], height=9)
