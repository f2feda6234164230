"""Recover a ring's texture from photos. Writes texture.png: the start, the result and the truth."""

from pathlib import Path

import torch

import wrender as wr


def main(path: Path = Path("texture.png"), steps: int = 400, size: int = 128) -> float:
    v, u = torch.meshgrid(torch.linspace(0, 1, size // 2), torch.linspace(0, 1, size), indexing="ij")
    dots = ((50 * u).sin() * (25 * v).sin() > 0.3)[..., None]
    truth = torch.where(dots, 0.85, 0.1 + 0.6 * torch.stack([(6.3 * u).sin() ** 2, v * (1 - v), (3.1 * u).sin()], -1))
    ring = wr.scenes.torus(wr.Disney(truth, roughness=0.35))  # Or wr.Mesh.load("ring.glb")

    def scene_with(texture: torch.Tensor) -> wr.Scene:
        painted = wr.Mesh(ring.vertices, ring.faces, wr.Disney(texture, roughness=0.35), ring.uv, ring.normals)
        return wr.Scene([painted], [wr.scenes.sky("daylight")])

    cameras = [c for e in (-45, 10, 45) for c in wr.orbit((0, 0, 0), 3.3, 3, elevation_deg=e, size=size)]
    photos = wr.render(scene_with(truth), cameras, spp=128).rgb  # A list of cameras is a batch.

    texture = torch.full_like(truth, 0.5, requires_grad=True)
    scene = scene_with(texture)  # It holds the tensor itself, so every step shows in the next render.
    optimiser = torch.optim.Adam([texture], lr=0.04)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for step in range(steps):
        view = step % len(cameras)
        optimiser.zero_grad()
        (wr.render(scene, cameras[view], spp=4).rgb - photos[view]).square().mean().backward()
        optimiser.step()
        schedule.step()
        texture.data.clamp_(0, 1)

    textures = [torch.full_like(truth, 0.5), texture.detach(), truth]
    wr.write_image(path, torch.cat([torch.cat([wr.render(scene_with(t), cameras[-1]).rgb, t]) for t in textures], 1))
    return float((textures[1] - truth).norm() / (textures[0] - truth).norm())


if __name__ == "__main__":
    print(f"Wrote texture.png; {main():.0%} of the error is left")
