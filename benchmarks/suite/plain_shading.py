"""The ops on scattering, light and random numbers in plain torch.

Vectors are taken apart into their components, which lets Inductor use vector instructions across the batch.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

Vector = Sequence[Tensor]


def _dot(a: Vector, b: Vector) -> Tensor:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _unit(*vector: Tensor) -> Vector:
    scale = _dot(vector, vector).rsqrt()
    return [x * scale for x in vector]


def _frame(n: Vector) -> tuple[Vector, Vector, Vector]:
    x, y, z = n
    sign = torch.where(z >= 0, 1.0, -1.0)
    a = -1 / (sign + z)
    return (1 + sign * x * x * a, sign * x * y * a, -sign * x), (x * y * a, sign + y * y * a, -y), n


def _to_world(local: Vector, n: Vector) -> Tensor:
    return torch.stack([_dot(local, axis) for axis in zip(*_frame(n), strict=True)], dim=-1)


def _on_sphere(z: Tensor, turns: Tensor) -> Vector:
    ring = (1 - z * z).clamp_min(0).sqrt()
    return ring * (math.tau * turns).cos(), ring * (math.tau * turns).sin(), z


def _split(x: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    cell = (x * cells).long().clamp(0, cells - 1)
    return cell, x * cells - cell


def _bilinear(table: Tensor, rows: Vector, columns: Vector, down: Tensor, along: Tensor) -> Tensor:
    top, bottom = (torch.lerp(table[row, columns[0]], table[row, columns[1]], along) for row in rows)
    return torch.lerp(top, bottom, down)


def _coat(table: Tensor, roughness: Tensor, cosine: Tensor) -> Tensor:
    (row, down), (column, along) = (_split(x, len(table) - 1) for x in (roughness, cosine.clamp_min(1e-12).sqrt()))
    return _bilinear(table, (row, row + 1), (column, column + 1), down, along)


def _ggx(n: Vector, wo: Vector, wi: Vector, roughness: Tensor) -> tuple[Tensor, ...]:
    """D times the viewer's visibility, the light's visibility, and Schlick's factor."""
    square, h = roughness**4, _unit(*(a + b for a, b in zip(wo, wi, strict=True)))
    spread = 1 + (square - 1) * _dot(n, h) ** 2
    out, into = (1 / (c + (square + (1 - square) * c * c).sqrt()) for c in (_dot(n, wo).abs(), _dot(n, wi).abs()))
    return out * square / (math.pi * spread * spread), into, (1 - _dot(wi, h)) ** 5


def _glossy_share(table: Tensor, cosine: Tensor, albedo: Tensor, roughness: Tensor, metallic: Tensor) -> Tensor:
    coat, mean = _coat(table, roughness, cosine), albedo.mean(-1)
    glossy = torch.lerp(coat, mean + (1 - mean) * (1 - cosine) ** 5, metallic)
    return 0.15 + 0.8 * glossy / (glossy + (1 - metallic) * (1 - coat) * mean + 1e-6)


def disney_eval(table: Tensor, *arguments: Tensor) -> Tensor:
    (n, wo, wi), (albedo, roughness, metallic) = (x.unbind(-1) for x in arguments[:3]), arguments[3:]
    lobe, visibility, grazing = _ggx(n, wo, wi, roughness)
    row, down = _split(roughness, len(table) - 1)
    body = (1 - _coat(table, roughness, _dot(n, wo))) * (1 - _coat(table, roughness, _dot(n, wi)))
    body = body / (math.pi * (1 - torch.lerp(table[row, -1], table[row + 1, -1], down)))
    above, lobe = (_dot(n, wo) > 0) & (_dot(n, wi) > 0), lobe * visibility
    tinted = above * torch.lerp(body, (1 - grazing) * lobe, metallic)
    white = above * lobe * torch.lerp(0.04 + 0.96 * grazing, grazing, metallic)
    return torch.stack([channel * tinted + white for channel in albedo.unbind(-1)], dim=-1)


def disney_pdf(table: Tensor, *arguments: Tensor) -> Tensor:
    (n, wo, wi), paint = (x.unbind(-1) for x in arguments[:3]), arguments[3:]
    glossy, share = _ggx(n, wo, wi, paint[1])[0] / 2, _glossy_share(table, _dot(n, wo), *paint)
    return ((_dot(n, wo) > 0) & (_dot(n, wi) > 0)) * torch.lerp(_dot(n, wi) / math.pi, glossy, share)


def disney_sample(table: Tensor, *arguments: Tensor) -> tuple[Tensor, Tensor]:
    (n, wo, (u, turns)), paint = (x.unbind(-1) for x in arguments[:3]), arguments[3:]
    share, alpha = _glossy_share(table, _dot(n, wo), *paint), paint[1] ** 2
    view = [_dot(axis, wo) for axis in _frame(n)]
    stretched = _unit(alpha * view[0], alpha * view[1], view[2])
    height = torch.where(u < share, 1 - u / share * (1 + stretched[2]), ((1 - u) / (1 - share)).sqrt())
    point = _on_sphere(height, turns)
    h = _unit(alpha * (point[0] + stretched[0]), alpha * (point[1] + stretched[1]), point[2] + stretched[2])
    wi = _to_world([torch.where(u < share, 2 * _dot(view, h) * h[k] - view[k], point[k]) for k in range(3)], n)
    return wi, disney_pdf(table, *arguments[:2], wi, *paint)


def vmf_mixture_pdf(directions: Tensor, means: Tensor, kappas: Tensor, weights: Tensor) -> Tensor:
    heights = weights / weights.sum(1, keepdim=True) * kappas / (math.tau * (1 - (-2 * kappas).exp()))
    offsets = [a - b for a, b in zip(directions[:, None].unbind(-1), means[:, :, None].unbind(-1), strict=True)]
    return (heights[..., None] * (-0.5 * kappas[..., None] * _dot(offsets, offsets)).exp()).sum(1)


def vmf_mixture_sample(u: Tensor, means: Tensor, kappas: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    shares = weights / weights.sum(1, keepdim=True)
    starts = shares.cumsum(1) - shares
    lobes = (starts[:, 1:, None] <= u[:, None, :, 0]).sum(1)
    start, share, kappa, *mean = (x.gather(1, lobes) for x in (starts, shares, kappas, *means.unbind(-1)))
    height = 1 + torch.log1p(-((u[..., 0] - start) / share).clamp_max(1 - 2**-24) * (1 - (-2 * kappa).exp())) / kappa
    wi = _to_world(_on_sphere(height, u[..., 1]), mean)
    return wi, vmf_mixture_pdf(wi, means, kappas, weights)


def _footprint(directions: Tensor, height: int, width: int) -> tuple[Vector, Vector, Tensor, Tensor]:
    x, y, z = directions.unbind(-1)
    along = (0.5 - torch.atan2(y, x) / math.tau) * width - 0.5
    down = torch.atan2((x * x + y * y).sqrt(), z) * (height / math.pi) - 0.5
    row, column = down.floor().long(), along.floor().long()
    rows, columns = (row.clamp_min(0), (row + 1).clamp_max(height - 1)), (column % width, (column + 1) % width)
    return rows, columns, down - row, along - column


def envmap_lookup(texels: Tensor, directions: Tensor) -> Tensor:
    rows, columns, down, along = _footprint(directions, *texels.shape[:2])
    corners = torch.stack([row * texels.shape[1] + column for row in rows for column in columns], dim=1)
    weights = torch.stack([a * b for a in (1 - down, down) for b in (1 - along, along)], dim=1)
    return (texels.view(-1, 3).index_select(0, corners.flatten()).view(-1, 4, 3) * weights[..., None]).sum(1)


def envmap_distribution(texels: Tensor) -> tuple[Tensor, Tensor]:
    brightness = texels.abs().sum(-1)
    bands = ((torch.arange(len(texels), device=texels.device) + 0.5) * math.pi / len(texels)).sin()
    columns = F.pad((brightness + 0.02 * (brightness.mean(1) * bands).sum() / bands.sum()).cumsum(1), (1, 0))
    rows = F.pad((columns[:, -1] * bands).cumsum(0), (1, 0))
    return rows / rows[-1], columns / columns[:, -1:]


def envmap_pdf(rows: Tensor, columns: Tensor, directions: Tensor) -> Tensor:
    chances = rows.diff()[:, None] * columns.diff()
    density = _bilinear(chances, *_footprint(directions, *chances.shape)) * chances.numel()
    return density / (math.tau * math.pi * (directions[:, 0] ** 2 + directions[:, 1] ** 2).sqrt())


def _invert(sums: Tensor, first: Tensor, bins: int, u: Tensor) -> tuple[Tensor, Tensor]:
    """Bisect a power of two of bins, from `first` on. Returns the bin, and a place around it by a tent filter."""
    low = first
    for power in reversed(range(bins.bit_length() - 1)):
        low = torch.where(sums[low + 2**power] <= u, low + 2**power, low)
    inside = ((u - sums[low]) / (sums[low + 1] - sums[low])).clamp(0, 1)
    tent = (1 - (2 * inside.minimum(1 - inside)).sqrt()) * torch.where(inside < 0.5, -1, 1)
    return low - first, (low - first + 0.5 + tent) / bins


def envmap_sample(rows: Tensor, columns: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    row, down = _invert(rows, torch.zeros_like(u[:, 0], dtype=torch.int64), len(columns), u[:, 0])
    _, along = _invert(columns.flatten(), row * columns.shape[1], columns.shape[1] - 1, u[:, 1])
    wi = torch.stack(_on_sphere((math.pi * down).cos(), 0.5 - along), dim=-1)
    return wi, envmap_pdf(rows, columns, wi)


def _signed(bits: int) -> int:
    return bits - (bits >> 31 << 32)


def _right(x: Tensor, shift: int, mask: int = 2**32 - 1) -> Tensor:
    """A logical shift, since torch has arithmetic only for signed integers."""
    return (x >> shift) & (mask & (2**32 - 1 >> shift))


_HALVES = (16, 0xFFFF), (8, 0x00FF00FF), (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555)


def _mix(x: Tensor) -> Tensor:
    x = (x ^ _right(x, 16)) * 0x7FEB352D
    x = (x ^ _right(x, 15)) * _signed(0x846CA68B)
    return x ^ _right(x, 16)


def _reverse(x: Tensor) -> Tensor:
    for shift, mask in _HALVES:
        x = ((x & mask) << shift) | _right(x, shift, mask)
    return x


def _scramble(x: Tensor, seed: Tensor) -> Tensor:
    x = ((x ^ (x * 0x3D20ADEA)) + seed) * (_right(seed, 16) | 1)
    x = x ^ (x * 0x05526C56)
    return _reverse(x ^ (x * 0x53A22864))


def sobol(streams: Tensor, indices: Tensor, dimensions: int) -> Tensor:
    """With a seed of zero."""
    pairs = torch.arange(1, dimensions // 2 + 1, dtype=torch.int32, device=streams.device)[:, None]
    key = _mix(_mix(streams.int()) + pairs * _signed(0x9E3779B9))
    first = second = _scramble(_reverse(indices.int()), key)
    for shift, mask in _HALVES:
        second = second ^ _right(second, shift, mask)
    both = [
        _right(_scramble(x, _mix(key ^ salt)), 8) / 2**24 for x, salt in ((first, 0x68BC21EB), (second, 0x02E5BE93))
    ]
    return torch.stack(both, dim=1).flatten(0, 1).T
