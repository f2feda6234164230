import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import gradcheck
from scipy.interpolate import RegularGridInterpolator

from wrender import ops

LAYOUT = ops.HashLayout([2, (3, 2, 1), 7], max_rows=32)  # Two dense levels and a hashed one


@given(st.tuples(*[st.integers(1, 9)] * 3))
def test_a_dense_level_matches_scipy(rand, cells):
    grid, points = rand(*(n + 1 for n in cells), 2), rand(50, 3)
    points[:2] = torch.tensor([[0.0, 0, 0], [1, 1, 1]])
    expected = RegularGridInterpolator([np.linspace(0, 1, n + 1) for n in cells], grid.cpu().numpy())(points.cpu())

    actual = ops.hash_encode(points, grid.view(-1, 2), ops.HashLayout([cells], None))

    np.testing.assert_allclose(actual[:, 0].cpu(), expected, atol=1e-12)


def test_a_hashed_level_is_continuous_across_cells_and_uses_all_its_rows(rand):
    layout = ops.HashLayout([16], max_rows=64)
    table, points = rand(64, 2).requires_grad_(), (rand(2000, 3) * 16).round() / 16

    below, above = (ops.hash_encode(points + shift, table, layout) for shift in (-1e-9, 1e-9))
    below.sum().backward()

    torch.testing.assert_close(below, above, atol=1e-6, rtol=0)
    assert table.grad.min() > 5


@pytest.mark.parametrize("op", [ops.hash_encode, ops.hash_encode_gradient])
def test_gradients_match_finite_differences(op, rand):
    points = 1.2 * rand(12, 3) - 0.1  # Some lie outside the cube.
    gradcheck(lambda x, table: op(x, table, LAYOUT), points, rand(LAYOUT.rows, 2))


def test_the_spatial_gradient_matches_finite_differences(rand, device):
    points, table, steps = rand(40, 3), rand(LAYOUT.rows, 2), 1e-7 * torch.eye(3, device=device).double()
    ahead, behind = (ops.hash_encode(points[:, None] + sign * steps, table, LAYOUT) for sign in (1, -1))

    torch.testing.assert_close(ops.hash_encode_gradient(points, table, LAYOUT), (ahead - behind).transpose(1, 2) / 2e-7)


def test_threads_lose_no_update_of_a_contended_table(rand):
    layout = ops.HashLayout([1, 1, 2, 2])
    table = rand(layout.rows, 2).requires_grad_()

    ops.hash_encode(rand(300_000, 3), table, layout).sum().backward()

    # Each point hands out a weight of one on each level and feature.
    assert table.grad.sum().item() == pytest.approx(300_000 * 4 * 2, rel=1e-9)


@pytest.mark.parametrize("op", [ops.hash_encode, ops.hash_encode_gradient])
def test_results_do_not_depend_on_the_number_of_threads(op, monkeypatch):
    monkeypatch.setattr("wrender.ops.hash_grid._SORTED_POINTS", 9000)
    layout, before = ops.HashLayout([2, 14, 300], 2**12), torch.get_num_threads()
    points, table = torch.rand(20_000, 3), torch.rand(layout.rows, 8, requires_grad=True)
    results = []
    for threads in 1, 3, 16:  # The last are more than the levels can keep busy.
        torch.set_num_threads(threads)
        values = op(points, table, layout)
        results.append((values, *torch.autograd.grad(values, table, values.detach())))
    torch.set_num_threads(before)

    torch.testing.assert_close(results[1:], [results[0]] * 2, atol=0, rtol=0)


def test_going_level_by_level_changes_nothing(monkeypatch):
    layout = ops.HashLayout([2, 3, 5, 8, 13, 21], max_rows=256)
    points, table = torch.rand(500, 3, requires_grad=True), torch.rand(layout.rows, 2, requires_grad=True)
    results = []
    for cache_bytes in 0, 2**40:
        monkeypatch.setattr(ops.hash_grid, "_CACHE_BYTES", cache_bytes)
        values = ops.hash_encode(points, table, layout)
        results.append((values, *torch.autograd.grad(values, (points, table), values.detach())))

    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_strided_empty_and_far_off_points_are_safe(rand):
    table, points = rand(LAYOUT.rows, 2), rand(3, 10).T

    assert torch.equal(ops.hash_encode(points, table, LAYOUT), ops.hash_encode(points.contiguous(), table, LAYOUT))
    assert ops.hash_encode(points[:0], table, LAYOUT).shape == (0, 3, 2)
    assert torch.equal(ops.hash_encode(points + 1e30, table, LAYOUT), ops.hash_encode(points * 0 + 1, table, LAYOUT))


def test_a_second_derivative_is_an_error(rand):
    points = rand(4, 3).requires_grad_()
    with pytest.raises(RuntimeError, match="hash_encode_gradient"):
        torch.autograd.grad(ops.hash_encode(points, rand(LAYOUT.rows, 2), LAYOUT).sum(), points, create_graph=True)


def test_errors_name_the_argument_and_both_shapes(rand):
    with pytest.raises(ValueError, match=r"points must have shape \(\.\.\., 3\), but has shape \(4, 2\)"):
        ops.hash_encode(rand(4, 2), rand(LAYOUT.rows, 2), LAYOUT)
    with pytest.raises(TypeError, match=r"points must hold torch\.float64"):
        ops.hash_encode(rand(4, 3).float(), rand(LAYOUT.rows, 2), LAYOUT)
