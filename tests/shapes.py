"""Small scenes whose radiance is known on paper."""

import torch

import wrender as wr
from wrender.model.grids import ShellDensity, lattice

BOX = (-1.2, -1.2, -1.2), (1.2, 1.2, 1.2)


def solid(distance, material, cells=96):
    """A sharp surface around the zero set of a signed distance."""
    return wr.Volume(ShellDensity.from_distance(distance(lattice(BOX, [cells] * 3)), BOX, 0.002), material=material)


def floor(material):
    return solid(lambda p: p[..., 2], material, cells=8)


def bowl(material):
    """The lower half of a hollow unit sphere. Each point inside gets half of its light from the opening."""
    return solid(lambda p: torch.maximum(1 - p.norm(dim=-1), p[..., 2]), material)


def lambertian(albedo):
    return wr.Disney(albedo, specular=0.0)


def uniform_sky(radiance=1.0):
    return wr.EnvMap(torch.full((4, 8, 3), radiance))


def spot(eye, target=(0, 0, 0), fov_deg=0.5, size=32):
    """A camera whose pixels all see nearly one point, and so are independent samples of it."""
    return wr.Camera.look_at(eye, target, up=(0, 1, 0), fov_deg=fov_deg, width=size, height=size)


def square(material, height=0.0, size=40.0):
    return wr.scenes.plane(material, (0, 0, height), size)


def slab(density, thickness=1.0, **look):
    """A layer that is so wide that no light comes through its sides. Its top is at zero."""
    grid = torch.as_tensor(density).expand(2, 2, 2)
    return wr.Volume(grid, ((-200, -200, -thickness), (200, 200, 0)), **look)


def ray_down(count=1024, cosine=1.0, through=(0, 0, 0)):
    """Copies of one ray, which comes from two units away."""
    direction = torch.tensor([(1 - cosine**2) ** 0.5, 0, -cosine])
    return wr.Rays((torch.tensor(through) - 2 * direction).expand(count, 3), direction)


def runs(function, count=12):
    """Independent samples of a function of the seed. Those of one render are stratified, and so not independent."""
    return torch.stack([function(seed).detach() for seed in range(count)])
