"""Where a NeRF's scene lies, judged by the cameras alone."""

import math
from typing import Any

import torch
from torch import Tensor

from wrender.model.nerf import USUAL_DISTANCE

_LEAST_SPREAD = 1e-3  # The mean squared sine between the cameras' axes and their common direction; about 2°


def _two_digits(x: float) -> float:
    return float(f"{x:.2g}")


def _focus(poses: Tensor) -> Tensor | None:
    """The point nearest to all the cameras' axes, if they meet in front of most cameras."""
    back, eyes = poses[:, :3, 2], poses[:, :3, 3]
    aside = torch.eye(3, dtype=poses.dtype) - back[:, :, None] * back[:, None, :]
    if torch.linalg.eigvalsh(aside.mean(0))[0] < _LEAST_SPREAD:
        return None
    point = torch.linalg.solve(aside.mean(0), (aside @ eyes[..., None]).mean(0))[:, 0]
    return point if ((eyes - point) * back).sum(1).median() > 1e-6 * (1 + eyes.abs().max()) else None


def framing(poses: Tensor, near: float | None, far: float | None) -> dict[str, Any]:
    """Arguments for `NeRF` under which the (V, 4, 4) cameras stand about four units from the centre.

    The values are rounded, so that Blender-Synthetic gets the classic ones: the origin, a unit of 1, near 2 and far 6.
    """
    poses = poses.to("cpu", torch.float64)
    eyes, focus = poses[:, :3, 3], _focus(poses)
    if focus is None:
        if near is None or far is None:
            raise ValueError("the cameras do not face a common point, so near and far must be given")
        focus = (eyes - (near + far) / 2 * poses[:, :3, 2]).mean(0)
        typical = (near + far) / 2
    else:
        typical = float((eyes - focus).norm(dim=1).median())
    unit = 2.0 ** round(math.log2(typical / USUAL_DISTANCE))
    centre = (focus / unit).round(decimals=2) * unit + 0.0
    least, most = map(float, (eyes - centre).norm(dim=1).aminmax())
    near, far = _two_digits(least / 2) if near is None else near, _two_digits(1.5 * most) if far is None else far
    return {"centre": centre.tolist(), "unit": unit, "distances": (least, most), "near": near, "far": far}
