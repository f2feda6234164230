"""Train a network of your own with `wr.ops`. Writes field.png: new views of it above, the truth below."""

from pathlib import Path

import torch
from torch import nn

import wrender as wr
from wrender import ops


class Field(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layout = ops.HashLayout([8, 16, 32, 64], max_rows=2**16)
        self.table = nn.Parameter(1e-4 * torch.randn(self.layout.rows, 4))
        self.mlp = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
        # Marching a grid of ones only places the samples. The network then gives their density.
        self.box = ops.DensityField.from_grid(torch.ones(2, 2, 2), ((-1.1, -1.1, -0.6), (1.1, 1.1, 0.7)), step=0.035)

    def forward(self, origins: torch.Tensor, directions: torch.Tensor) -> torch.Tensor:
        jitter = torch.rand(origins.shape[:-1]) if self.training else 0.5
        samples = ops.march(self.box, origins, directions, jitter=jitter)
        outputs = self.mlp(ops.hash_encode(samples.positions / 2.2 + 0.5, self.table, self.layout).flatten(1))
        weights = ops.volume_weights(outputs[:, 0].clamp_max(10).exp(), samples.lengths, samples.offsets)
        rgba = torch.cat([outputs[:, 1:].sigmoid(), torch.ones(len(outputs), 1)], dim=1)
        return ops.accumulate(weights, rgba, samples.offsets).view(*origins.shape[:-1], 4)


def main(path: Path = Path("field.png"), steps: int = 600, size: int = 96) -> float:
    scene = wr.scenes.still_life(size)
    photos = wr.scenes.photograph(scene, wr.scenes.dome(30, size))
    origins, directions = (torch.cat(x).view(-1, 3) for x in zip(*(c.rays() for c in photos.cameras), strict=True))
    pixels = torch.cat(list(photos.images)).view(-1, 4).clamp_max(1)

    field = Field()
    optimiser = torch.optim.Adam(field.parameters(), lr=0.03, eps=1e-15, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        batch = torch.randint(len(pixels), (2048,))
        optimiser.zero_grad()
        (field(origins[batch], directions[batch]) - pixels[batch]).square().mean().backward()
        optimiser.step()
        schedule.step()

    cameras = wr.orbit((0, 0, 0), 4, 3, fov_deg=32, size=size)
    with torch.no_grad():
        ours = torch.cat([field.eval()(*camera.rays())[..., :3] for camera in cameras], dim=1)
    truth = torch.cat(list(wr.render(scene, cameras, background=0).rgb.clamp_max(1)), dim=1)
    wr.write_image(path, torch.cat([ours, truth]))
    return float((ours - truth).norm() / truth.norm())


if __name__ == "__main__":
    print(f"Wrote field.png; {main():.0%} of the error is left")
