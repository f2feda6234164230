"""nerfstudio 1.1.5's vanilla-nerf, with the sizes and the weights of one of our NeRFs."""

from unittest.mock import patch

import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import SceneBox
from nerfstudio.field_components.temporal_distortions import DNeRFDistortion
from nerfstudio.fields.vanilla_nerf_field import NeRFField
from nerfstudio.models.vanilla_nerf import NeRFModel, VanillaModelConfig
from torch import Tensor, nn

import wrender as wr
from wrender.fitting.all_pixels import RayBatch


def paired(ours: wr.NeRF, theirs: NeRFModel) -> list[tuple[nn.Parameter, nn.Parameter]]:
    """Each of our parameters with nerfstudio's."""
    modules = [] if ours.motion is None else [(ours.motion, theirs.temporal_distortion)]
    for field, other in (ours.coarse, theirs.field_coarse), (ours.fine, theirs.field_fine):
        modules += [(field.trunk, other.mlp_base), (field.to_density, other.field_output_density)]
        modules += [(field.head, other.mlp_head), (field.to_color, other.field_heads)]
    return [pair for a, b in modules for pair in zip(a.parameters(), b.parameters(), strict=True)]


def twin(ours: wr.NeRF) -> NeRFModel:
    o = ours.options
    config = VanillaModelConfig(
        num_coarse_samples=o.coarse_samples,
        num_importance_samples=o.importance_samples,
        use_gradient_scaling=o.gradient_scaling,
        background_color=o.background.replace("-", "_"),
        collider_params={"near_plane": ours.near, "far_plane": ours.far},
    )
    # Its LPIPS member would download weights, and its layers draw from the generator.
    with patch("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity", nn.Identity), torch.random.fork_rng():
        theirs = NeRFModel(config, scene_box=SceneBox(torch.tensor([[-1.5] * 3, [1.5] * 3])), num_train_data=1)
        encodings = theirs.field_fine.position_encoding, theirs.field_fine.direction_encoding
        sizes = o.depth, o.width, o.head_depth, o.head_width, (ours.fine.skip,)
        theirs.field_coarse, theirs.field_fine = (NeRFField(*encodings, *sizes) for _ in range(2))
        if o.temporal:
            theirs.temporal_distortion = DNeRFDistortion(
                mlp_num_layers=o.temporal_depth, mlp_layer_width=o.temporal_width
            )
    with torch.no_grad():
        for source, target in paired(ours, theirs):
            target.copy_(source)
    return theirs


def bundle(origins: Tensor, directions: Tensor, times: Tensor | None = None) -> RayBundle:
    times = None if times is None else times[:, None]
    return RayBundle(origins, directions, pixel_area=torch.ones_like(origins[:, :1]), times=times)


def backward(theirs: NeRFModel, batch: RayBatch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The outputs and the losses of a training step, whose gradient is added to the parameters."""
    outputs = theirs(bundle(batch.origins, batch.directions, batch.times))
    losses = theirs.get_loss_dict(outputs, {"image": batch.photo})
    sum(losses.values()).backward()
    return outputs, losses


def optimizer(theirs: NeRFModel) -> torch.optim.Optimizer:
    """As in its `vanilla-nerf` configuration."""
    return torch.optim.RAdam([x for group in theirs.get_param_groups().values() for x in group], lr=5e-4, eps=1e-8)
