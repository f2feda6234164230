"""Move a dense grid at every scale at once, although kernels read only the grid itself."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_COARSEST = 12  # Cells along the longest side


def _splines(corners: int, cells: int) -> Tensor:
    """The quadratic B-splines of `cells` cells at evenly spaced corners, shape (corners, cells + 2)."""
    x = (torch.linspace(0, cells, corners, dtype=torch.float64)[:, None] - (torch.arange(cells + 2) - 0.5)).abs()
    return torch.where(x < 0.5, 0.75 - x * x, 0.5 * (1.5 - x).clamp_min(0) ** 2)


class _Separable(nn.Module):
    """Multiplies each axis of a grid by a banded matrix. The first axis meets the larger grid, and is done sparsely."""

    columns: Tensor
    weights: Tensor
    second: Tensor
    third: Tensor

    def __init__(self, first: Tensor, second: Tensor, third: Tensor) -> None:
        super().__init__()
        columns = first.abs().topk(int((first.abs() > 1e-4).sum(1).max()), dim=1).indices
        self.grows = first.shape[0] > first.shape[1]
        self.register_buffer("columns", columns, persistent=False)
        for name, matrix in ("weights", first.gather(1, columns)), ("second", second), ("third", third.T):
            self.register_buffer(name, matrix.float().contiguous(), persistent=False)

    def _first(self, grid: Tensor) -> Tensor:
        rows = F.embedding_bag(self.columns, grid.flatten(1), per_sample_weights=self.weights, mode="sum")
        return rows.view(-1, *grid.shape[1:])

    def forward(self, grid: Tensor) -> Tensor:
        if self.grows:
            return self._first(self.second @ (grid @ self.third))
        return self.second @ self._first(grid) @ self.third


class Pyramid(nn.Module):
    """Ever coarser splines over an (X, Y, Z) grid. Their values are zero, except between a step and `spread`.

    An optimiser that steps them as well as the grid carries a surface far in few steps, and leaves it smooth.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape, self.changes = shape, nn.ParameterList()
        self.up, self.down = nn.ModuleList(), nn.ModuleList()
        finer, factor = [torch.eye(n, dtype=torch.float64) for n in shape], 2
        while (max(shape) - 1) / factor >= _COARSEST:
            coarser = [_splines(n, max(1, round((n - 1) / factor))) for n in shape]
            matrices = [torch.linalg.pinv(a) @ b for a, b in zip(finer, coarser, strict=True)]
            self.changes.append(torch.zeros([matrix.shape[1] for matrix in matrices]))
            self.up.append(_Separable(*matrices))
            self.down.append(_Separable(*(matrix.T for matrix in matrices)))
            finer, factor = coarser, 2 * factor

    def gather(self, gradient: Tensor) -> None:
        """Give each level its gradient, from the grid's."""
        gradient = gradient.view(self.shape)
        for change, down in zip(self.changes, self.down, strict=True):
            gradient = change.grad = down(gradient)

    @torch.no_grad()
    def spread(self, grid: Tensor) -> None:
        """Move what the levels hold into the grid."""
        total: Tensor | float = 0.0
        for change, up in reversed(list(zip(self.changes, self.up, strict=True))):
            total = up(change + total)
            change.zero_()
        grid.view(self.shape).add_(total)
