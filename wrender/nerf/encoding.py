"""NeRF's frequency encoding, and its mean over a Gaussian (mip-NeRF's integrated encoding)."""

import math

import torch
from torch import Tensor, nn

from wrender.ops._checks import broadcast, check


class FrequencyEncoding(nn.Module):
    """Every sin(2π f x), axis by axis with f varying fastest; then the cosines; then x itself.

    Args:
        bands: How many frequencies f there are. Their exponents are evenly spaced.
        exponent: They run from 1 to two to this power.
    """

    def __init__(self, bands: int = 10, exponent: float = 8) -> None:
        super().__init__()
        if not isinstance(bands, int) or bands < 0:
            raise ValueError(f"bands must be a whole number from 0 up, but is {bands!r}")
        if not math.isfinite(exponent):
            raise ValueError(f"exponent must be finite, but is {exponent}")
        self.bands, self.exponent = bands, exponent

    def size(self, axes: int = 3) -> int:
        """How many values encode a point with this many coordinates."""
        return axes * (2 * self.bands + 1)

    def forward(self, x: Tensor, variances: Tensor | None = None) -> Tensor:
        """Encode (..., D) points as (..., size(D)) values.

        With (..., D) variances, the result is the exact mean over Gaussians that have these diagonals: each wave is
        damped by exp(-(2π f)² σ² / 2).
        """
        check("x", x, (..., "axes"))
        exponents = torch.linspace(0, self.exponent, self.bands, dtype=torch.float64, device=x.device)
        rates = (math.tau * exponents.exp2()).to(x.dtype)
        if variances is not None:
            check("variances", variances, (..., x.shape[-1]), like=x)
            x = x.expand(broadcast(x=x.shape, variances=variances.shape))
        angles = (x[..., None] * rates).flatten(-2)
        waves = [angles.sin(), angles.cos()]
        if variances is not None:
            damping = (variances[..., None] * (-0.5 * rates**2)).flatten(-2).exp()
            waves = [wave * damping for wave in waves]
        return torch.cat([*waves, x], dim=-1)
