"""How each photo was lit: by one of several lights, which stand still or turn with the camera."""

import torch.nn.functional as F
from torch import Tensor, nn

from wrender.fitting.pixels import TrainingPixels


class Lighting(nn.Module):
    """The lights of a fit's photos.

    Attributes:
        count: Of the lights.
        of_tiles: The light of each of the training pixels' tiles.
        codes: (photos, K). Diffuse radiance is taken to be linear in them.
        turns: On a turntable, (photos, 3, 3) rotations from the world to the light's frame, which is the world's in
            the first photo. Otherwise `None`.
    """

    codes: Tensor
    turns: Tensor | None

    def __init__(self, pixels: TrainingPixels, turntable: bool) -> None:
        super().__init__()
        lights = pixels.lights.unique(return_inverse=True)[1]
        self.count, codes, turns = int(lights.max()) + 1, F.one_hot(lights).float(), None
        if turntable:
            axes = F.normalize(pixels.cameras.poses[:, :3, :3], dim=1)
            turns = axes[0] @ axes.mT
            # Light from one side shades a matte surface nearly linearly in that side's direction.
            sides = F.pad(axes[..., [0, 2]].flatten(1), (1, 0), value=1.0)
            codes = (codes[..., None] * sides[:, None]).flatten(1)
        self.register_buffer("codes", codes, persistent=False)
        self.register_buffer("turns", turns, persistent=False)
        self.of_tiles = lights[pixels.tile_views()]
