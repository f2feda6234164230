"""Recover an object that no camera sees, from its shadows. Writes shadow.png: ours above, the truth below."""

from pathlib import Path

import torch

import wrender as wr


def main(path: Path = Path("shadow.png"), steps: int = 500, size: int = 96) -> float:
    axis = torch.linspace(-1, 1, size // 3)
    x, y, z = torch.meshgrid(axis, axis, axis, indexing="ij")
    truth = 12.0 * (torch.hypot(torch.hypot(x, 0.8 * y + 0.6 * z) - 0.6, 0.8 * z - 0.6 * y) < 0.25)  # A tilted ring
    floor = wr.scenes.plane(wr.Disney(0.7, specular=0.0), size=30)

    def scene_with(density: torch.Tensor, *lights: wr.PointLight | wr.EnvMap) -> wr.Scene:
        return wr.Scene([floor, wr.Volume(density, ((-1, -1, 2), (1, 1, 4)), wr.Medium((0.8, 0.3, 0.1)))], lights)

    # Each lamp throws the shadow somewhere else. Its camera hangs lower than the object, and looks straight down.
    offsets = [(a, b) for a in (-3.6, -1.2, 1.2, 3.6) for b in (-3.6, -1.2, 1.2, 3.6)]
    lamps = [wr.PointLight((-3 * a, -3 * b, 12), 3 * (144 + 16 * a * a + 16 * b * b) ** 1.5 / 12) for a, b in offsets]
    cameras = [wr.Camera.look_at((a, b, 1.9), (a, b, 0), (0, 1, 0), 104, size, size) for a, b in offsets]
    photos = [wr.render(scene_with(truth, lamp), c, bounces=1).rgb for lamp, c in zip(lamps, cameras, strict=True)]

    density = torch.zeros_like(truth, requires_grad=True)  # Empty space has a gradient too.
    optimiser = torch.optim.Adam([density], lr=0.4)
    for step in range(steps):
        view = 5 * step % len(lamps)
        optimiser.zero_grad()
        picture = wr.render(scene_with(density, lamps[view]), cameras[view], spp=2, bounces=1).rgb
        (picture - photos[view]).square().mean().backward()
        optimiser.step()
        density.data.clamp_(0, 12)

    found, sides = density.detach(), wr.orbit((0, 0, 3), 4.5, 3, elevation_deg=25, size=size)
    rows = []
    for grid in found, truth:
        shadow = wr.render(scene_with(grid, lamps[1]), cameras[1], bounces=1).rgb
        rows.append(torch.cat([shadow, *wr.render(scene_with(grid, wr.scenes.sky("daylight")), sides).rgb], dim=1))
    wr.write_image(path, torch.cat(rows))
    return float((found - truth).norm() / truth.norm())


if __name__ == "__main__":
    print(f"Wrote shadow.png; {main():.0%} of the error is left")
