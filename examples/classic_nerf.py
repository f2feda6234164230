"""Assemble a small classic NeRF from its parts and train it. Writes nerf.png: a view, and the samples along one ray."""

from pathlib import Path

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor, nn

import wrender as wr
from wrender import nerf
from wrender.io.color import over_white


def render(fields: nn.ModuleList, origins: Tensor, directions: Tensor, jitter: bool) -> list[nerf.Composite]:
    """The coarse and the fine pass of (R, 3) rays."""

    def query(field: nn.Module, edges: Tensor) -> nerf.Composite:
        positions = origins[:, None] + nerf.midpoints(edges)[..., None] * directions[:, None]
        return nerf.composite(*field(positions, directions[:, None]), edges, background="white")

    u = torch.rand(2, len(origins), 33, device=origins.device) if jitter else (None, None)
    near, far = origins.new_full((len(origins),), 2.0), origins.new_tensor(6.0)
    coarse = query(fields[0], nerf.sample_spaced(near, far, 32, u[0]))
    return [coarse, query(fields[1], nerf.sample_pdf(coarse.edges, coarse.weights.detach(), 32, u[1]))]


def main(path: Path = Path("nerf.png"), steps: int = 1000, size: int = 48) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    photos = wr.scenes.photograph(wr.scenes.hopping_ball(0.5), wr.scenes.dome(30, size), spp=4)
    rays = zip(*(camera.rays() for camera in photos.cameras), strict=True)
    origins, directions = (torch.stack(x).view(-1, 3).to(device) for x in rays)
    colors = torch.stack([over_white(x[..., :3], x[..., 3]) for x in photos.images]).view(-1, 3).to(device)

    encoding = nerf.FrequencyEncoding(bands=5, exponent=2)  # `nerf.Field()` alone has the classic sizes.
    fields = nn.ModuleList(nerf.Field(64, 4, 32, position_encoding=encoding) for _ in range(2)).to(device)
    optimizer = torch.optim.RAdam(fields.parameters(), lr=5e-3)
    for _ in range(steps):
        batch = torch.randint(len(colors), (256,), device=device)
        passes = render(fields, origins[batch], directions[batch], jitter=True)
        optimizer.zero_grad()
        sum(F.mse_loss(out.color, colors[batch]) for out in passes).backward()
        optimizer.step()

    camera = wr.Camera.look_at((0, -3.6, 1.7), (0, 0, 0), fov_deg=32, width=size, height=size).to(device)
    with torch.no_grad():
        passes = render(fields, *(x.reshape(-1, 3) for x in camera.rays()), jitter=False)
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[1, 2])
    left.imshow(passes[1].color.view(size, size, 3).clamp(0, 1).cpu().numpy())
    left.plot(size // 2, size // 2, "k+")
    for row, (name, out) in enumerate(zip(("coarse", "fine"), passes, strict=True)):
        weights, edges = (x.view(size, size, -1)[size // 2, size // 2].cpu() for x in (out.weights, out.edges))
        right.stairs((weights / edges.diff()).tolist(), edges.tolist(), label=f"{name} weights", color=f"C{row}")
        right.plot(
            nerf.midpoints(edges).tolist(), [-0.3 - 0.4 * row] * len(weights), f"C{row}|", label=f"{name} samples"
        )
    right.set(xlabel="distance along the marked ray", ylabel="weight per unit length")
    right.legend()
    figure.savefig(path)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
