"""Refine a camera's pose and focal length. Writes pose.png: the start, the result and the photo, over their errors."""

from pathlib import Path

import torch

import wrender as wr


def main(path: Path = Path("pose.png"), steps: int = 200, size: int = 96) -> float:
    scene = wr.scenes.still_life(size)  # A volume with a material, as a fit makes it
    truth = wr.Camera.look_at((0.4, -3.4, 1.9), (0, 0, -0.05), fov_deg=33, width=size, height=size)
    photo = wr.render(scene, truth, spp=128, bounces=2).rgb

    def camera_at(error: torch.Tensor) -> wr.Camera:
        """Moved by the first three numbers, turned by the next three, and zoomed by the last."""
        eye = truth.position + 4 * error[:3]
        target, up = error.new_tensor([[0, 0, -0.05], [0, 0, 1]]) + error[3:6] * error.new_tensor(
            [[1, 0, 1], [0, 0, 0]]
        )
        return wr.Camera.look_at(eye, target, up + error[4] * torch.eye(3)[0], 33 * (1 + error[6]), size, size)

    start = torch.tensor([0.12, 0.03, -0.06, 0.1, 0.1, -0.06, 0.1])
    error = start.clone().requires_grad_()
    optimiser = torch.optim.Adam([error], lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        optimiser.zero_grad()
        (wr.render(scene, camera_at(error), spp=2, bounces=2).rgb - photo).square().mean().backward()
        optimiser.step()
        schedule.step()

    cameras = [camera_at(start), camera_at(error.detach()), truth]
    pictures = wr.render(scene, cameras, bounces=2).rgb
    wr.write_image(path, torch.cat([torch.cat([picture, (picture - photo).abs()]) for picture in pictures], dim=1))
    corners = torch.cartesian_prod(*[torch.tensor([-0.5, 0.5])] * 3)
    before, after, true = (camera.project(corners)[0] for camera in cameras)
    return float((after - true).norm() / (before - true).norm())


if __name__ == "__main__":
    print(f"Wrote pose.png; {main():.0%} of the error is left")
