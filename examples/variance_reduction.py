"""Flash Cache's estimators under a small, partly hidden lamp. Writes variance.png: 16 samples each, and lobes."""

from pathlib import Path

import torch

from wrender import ops
from wrender.fitting.scattering import Estimator
from wrender.io.color import to_srgb
from wrender.io.sheets import write_sheet
from wrender.scenes import lamp
from wrender.scenes.shapes import direction

ESTIMATORS = {
    "BRDF sampling": {},
    "vMF sampler": {"lobes": 8},
    "and control variate": {"lobes": 8, "fast_directions": 64},
}
POINTS = {"lobes at a lit point": (-0.45, -0.45, 0.02), "in the shadow": (0.15, 0.5, 0.02)}


def main(path: Path = Path("variance.png"), steps: int = 300, size: int = 200) -> float:
    world, camera = lamp.lamp_world(), lamp.lamp_camera(size)
    surface, seen = lamp.visible_points(world, *(x.flatten(0, 1) for x in camera.rays()))
    tiles, variances = {}, []
    for name, options in ESTIMATORS.items():
        estimator = Estimator(lamp.BOUNDS, directions=16, **options)
        lamp.train(
            estimator,
            world,
            lamp.lamp_cache,
            lambda: lamp.visible_points(world, *camera.rays(size * torch.rand(1024, 2)))[0],
            steps,
        )
        with torch.no_grad():
            first, second = (estimator(world, lamp.lamp_cache, surface).radiance for _ in range(2))
        variances.append(float((first - second).square().mean() / 2))
        glow = lamp.lamp_cache(surface.origins, surface.wo)
        picture = torch.zeros(size * size, 3).index_put((seen,), torch.where(glow > 1, glow, first))
        tiles[name] = to_srgb(2 * picture.clamp_min(0)).view(size, size, 3)

    # The sky above each point, as a fisheye sees it: +x is to the right, and +y at the top.
    y, x = torch.meshgrid(torch.linspace(1, -1, size), torch.linspace(-1, 1, size), indexing="ij")
    upwards = direction(torch.atan2(y, x), torch.pi / 2 * (1 - torch.hypot(x, y)))
    assert estimator.sampler is not None
    for name, point in POINTS.items():
        density = ops.vmf_mixture_pdf(upwards, *estimator.sampler(torch.tensor([point])))
        tiles[name] = (density / 10) ** 0.3 * (torch.hypot(x, y) < 1)
    write_sheet(path, [list(tiles.values())], list(tiles))
    return variances[-1] / variances[0]


if __name__ == "__main__":
    print(f"Wrote variance.png; {main():.1%} of the variance is left")
