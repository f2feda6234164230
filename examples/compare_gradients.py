"""Compare gradients with finite differences. Writes gradients.png: a render, both derivatives, and their difference."""

from pathlib import Path

import torch

import wrender as wr


def main(path: Path = Path("gradients.png"), spp: int = 512, size: int = 48) -> float:
    axis = torch.linspace(-1, 1, 32)
    distance = torch.stack(torch.meshgrid(axis, axis, axis, indexing="ij")).norm(dim=0)
    floor, sky = wr.scenes.plane(wr.Disney(0.6), (0, 0, -1), size=6), wr.scenes.sky("daylight")
    camera = wr.Camera.look_at((2.5, -4, 2.5), (0.4, 0.3, -0.5), width=size, height=size)

    def setup(radius: torch.Tensor) -> tuple[wr.Scene, wr.Camera]:
        """A ball's radius moves its silhouette and its shadow's edge, and changes the light that it throws."""
        ball = wr.Volume(40 * (25 * (radius - distance)).sigmoid(), (-1, 1), wr.Disney((0.7, 0.15, 0.1)))
        return wr.Scene([ball, floor], [sky]), camera

    radius = torch.tensor(0.65)
    report = wr.check_gradients(lambda r: wr.render(*setup(r), spp=spp // 16).rgb, radius, step=0.03)
    print(report)

    ours, theirs = wr.derivative_images(setup, radius, step=0.01, spp=spp)
    signed = torch.cat([ours, theirs, ours - theirs], dim=1)[..., None] / theirs.abs().quantile(0.98)
    colored = 1 - (signed * torch.tensor([0, 1, 1])).clamp(0, 1) - (-signed * torch.tensor([1, 1, 0])).clamp(0, 1)
    sheet = torch.cat([wr.render(*setup(radius), spp).rgb, colored], dim=1)  # Red is brighter, and blue darker.
    wr.write_image(path, sheet.repeat_interleave(4, dim=0).repeat_interleave(4, dim=1))
    return float((ours - theirs).norm() / theirs.norm())


if __name__ == "__main__":
    print(f"Wrote gradients.png; the two derivatives differ by {main():.0%}")
