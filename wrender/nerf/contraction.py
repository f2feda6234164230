"""Fit an unbounded scene into a ball, or a cube, of radius 2 (Barron et al. 2022)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.nerf.cones import Gaussians
from wrender.ops._checks import check

_ORDERS = {"l2": 2, "linf": math.inf}


def _length(positions: Tensor, norm: str) -> Tensor:
    """Raised to one, where the contraction's formula is the identity."""
    if norm not in _ORDERS:
        raise ValueError(f"norm must be one of {', '.join(_ORDERS)}, but is {norm!r}")
    check("positions", positions, (..., 3))
    return torch.linalg.vector_norm(positions, _ORDERS[norm], dim=-1, keepdim=True).clamp_min(1)


def contract(positions: Tensor, norm: str = "l2") -> Tensor:
    """Move (..., 3) positions x with ‖x‖ > 1 to (2 - 1/‖x‖) x/‖x‖. The `norm` is "l2" or "linf"."""
    n = _length(positions, norm)
    return (2 - 1 / n) / n * positions


def contract_gaussians(gaussians: Gaussians, norm: str = "l2") -> Gaussians:
    """Contract the means, and turn each covariance Σ into J Σ Jᵀ, where J is the Jacobian at the mean."""
    x, covariances = gaussians
    n = _length(x, norm)
    check("covariances", covariances, (..., 3, 3), like=x)
    slope = x / n if norm == "l2" else x.sign() * F.one_hot(x.abs().argmax(-1), 3)  # Of the norm
    scale, change = (2 - 1 / n) / n, 2 * (1 / n - 1) / n**2
    identity = torch.eye(3, dtype=x.dtype, device=x.device)
    jacobian = scale[..., None] * identity + (change * x)[..., :, None] * slope[..., None, :]
    with torch.autocast(x.device.type, enabled=False):
        return Gaussians(scale * x, jacobian @ covariances @ jacobian.mT)
