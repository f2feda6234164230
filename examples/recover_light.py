"""Recover the light from a glossy ball alone. Writes light.png: the result and the truth, over their maps."""

from pathlib import Path

import torch
import torch.nn.functional as F

import wrender as wr


def resized(picture: torch.Tensor, height: int) -> torch.Tensor:
    return F.interpolate(picture.permute(2, 0, 1)[None], (height, 2 * height), mode="area")[0].permute(1, 2, 0)


def main(path: Path = Path("light.png"), steps: int = 400, size: int = 128) -> float:
    truth = resized(wr.scenes.sky("neon").texels + wr.scenes.sky("sunset").texels.clamp_max(2), size // 4)
    ball = wr.scenes.sphere(wr.Disney((0.9, 0.85, 0.8), roughness=0.15, metallic=1.0))
    cameras = wr.orbit((0, 0, 0), 3.5, 3, elevation_deg=15, fov_deg=36, size=size)

    def pictures(texels: torch.Tensor, spp: int) -> torch.Tensor:
        return wr.render(wr.Scene([ball], [wr.EnvMap(texels)]), cameras, spp, background=0).rgb

    photos = pictures(truth, spp=128)

    logarithm = torch.full_like(truth, -1.0, requires_grad=True)  # Keeps the light positive, and lets lamps grow fast
    optimiser = torch.optim.Adam([logarithm], lr=0.15, betas=(0.9, 0.9))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        optimiser.zero_grad()
        error = ((pictures(logarithm.exp(), spp=2) - photos) / (photos + 0.1)).square().mean()
        (error + 0.01 * logarithm.diff(dim=1).abs().mean()).backward()  # The photos cannot resolve the poles' texels.
        optimiser.step()
        schedule.step()

    found = logarithm.detach().exp()
    columns = [torch.cat([pictures(texels, spp=32)[0], resized(texels, size // 2)]) for texels in (found, truth)]
    wr.write_image(path, torch.cat(columns, dim=1))
    return float((found.log() - truth.log()).norm() / (-1 - truth.log()).norm())


if __name__ == "__main__":
    print(f"Wrote light.png; {main():.0%} of the error is left")
