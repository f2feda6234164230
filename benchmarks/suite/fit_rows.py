"""Each fit method, and what is done with a fit: relighting and export."""

import time
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor, nn

import wrender as wr
from suite import inputs
from suite.rows import Case, Setting, Work, row
from wrender.evaluation.metrics import psnr
from wrender.fitting.all_pixels import AllPixels
from wrender.io.color import over_white

_NERFACTO_SECONDS = 20

Picture = Callable[[wr.Camera], Tensor]  # In sRGB, over white


def _pictured(scene: wr.Scene) -> Picture:
    return lambda camera: over_white((out := wr.render(scene, camera, background=0)).rgb, out.alpha)


@torch.no_grad()
def _score(s: Setting, picture: Picture) -> float:
    test = wr.load_dataset(inputs.capture(s), "test")
    photo = test.images[0]
    return psnr((picture(test.cameras[0]).cpu() - over_white(photo[..., :3], photo[..., 3])).square().mean())


def _nerfacto(s: Setting, data: wr.Dataset) -> dict[str, Work]:
    """For a bounded scene on white. On a CPU its usual 4,096 rays would leave time for only a step or two."""
    from nerfstudio.cameras.camera_optimizers import CameraOptimizerConfig
    from nerfstudio.cameras.rays import RayBundle
    from nerfstudio.data.scene_box import SceneBox
    from nerfstudio.engine.callbacks import TrainingCallbackLocation as When
    from nerfstudio.models.nerfacto import NerfactoModelConfig

    config = NerfactoModelConfig(
        near_plane=2.0,
        far_plane=6.0,
        background_color="white",
        proposal_initial_sampler="uniform",
        disable_scene_contraction=True,
        use_appearance_embedding=False,
        distortion_loss_mult=0,
        camera_optimizer=CameraOptimizerConfig(mode="off"),
        implementation="torch",
    )
    with patch("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity", nn.Identity):  # It downloads weights.
        model = config.setup(scene_box=SceneBox(torch.tensor([[-1.1] * 3, [1.1] * 3])), num_train_data=1).to(s.device)
    model.collider.reset_near_plane = False

    def trace(origins: Tensor, directions: Tensor) -> dict[str, Tensor]:
        ones = torch.ones_like(origins[:, :1])
        return model(RayBundle(origins, directions, pixel_area=ones, camera_indices=0 * ones.long()))

    def picture(camera: wr.Camera) -> Tensor:
        model.eval()
        parts = zip(*(x.reshape(-1, 3).to(s.device).split(256) for x in camera.rays()), strict=True)
        return torch.cat([trace(*part)["rgb"] for part in parts]).view(camera.height, camera.width, 3)

    def fit() -> Picture:
        end, pixels, step = time.monotonic() + _NERFACTO_SECONDS, AllPixels(data, s.device), 0
        optimizer = torch.optim.Adam(model.parameters(), 1e-2, eps=1e-15, fused=True)
        callbacks = model.get_training_callbacks(None)
        while time.monotonic() < end:
            for callback in callbacks:
                callback.run_callback_at_location(step, When.BEFORE_TRAIN_ITERATION)
            batch = pixels.draw(4096 if s.device.type == "cuda" else 256)
            outputs, truth = trace(batch.origins, batch.directions), {"image": batch.photo}
            sum(model.get_loss_dict(outputs, truth, model.get_metrics_dict(outputs, truth)).values()).backward()
            optimizer.step()
            optimizer.zero_grad()
            for callback in callbacks:
                callback.run_callback_at_location(step, When.AFTER_TRAIN_ITERATION)
            step += 1
        return picture

    return {"nerfacto": fit}


@row("fit ngp")
def ngp(s: Setting) -> Case:
    data = wr.load_dataset(inputs.capture(s))

    def fit(steps: int = 30) -> Picture:
        return _pictured(wr.fit(data, "ngp", steps=steps, device=s.device, progress=False))

    theirs, size = partial(_nerfacto, s, data), f"{len(data)} photos"
    return Case(size, fit, theirs, score=partial(_score, s), rehearsal=partial(fit, 10))


@row("fit nerf, step")
def nerf(s: Setting) -> Case:
    data, rays = wr.load_dataset(inputs.capture(s._replace(scale=1))), 64 * s.scale

    def step(rays: int = rays) -> None:
        wr.fit(data, "nerf", steps=1, rays=rays, device=s.device, progress=False)

    def theirs() -> dict[str, Work]:
        from nerf import peer

        def step(rays: int = rays) -> None:
            model = peer.twin(wr.NeRF(near=2, far=6)).to(s.device)
            peer.backward(model, AllPixels(data, s.device).draw(rays))
            peer.optimizer(model).step()

        step(4)
        return {"nerfstudio": step}

    return Case(f"{rays} rays", step, theirs, rehearsal=partial(step, 4))


@row("fit flash-cache")
def flash_cache(s: Setting) -> Case:
    fit = partial(inputs.fit_flash_cache, s, data := wr.load_dataset(inputs.capture(s)))

    def keep_and_score(scene: wr.Scene) -> float:
        scene.save(s.folder / inputs.FITTED)
        return _score(s, _pictured(scene))

    return Case(f"{len(data)} photos", fit, score=keep_and_score, rehearsal=partial(fit, 10))


@row("relight by samples", side=128, grows=False)
@row("relight", side=126, grows=True)
def relight(s: Setting, side: int, grows: bool) -> Case:
    side, spp = (s.side(side), 16) if grows else (side, 8 * s.scale)
    scene = wr.load(inputs.fitted(s), s.device).relit([wr.EnvMap.load(inputs.sky_file(s)).to(s.device)])
    frame = partial(wr.render, scene, spp=spp)
    return Case(f"{side}² × {spp}", partial(frame, inputs.camera(side)), rehearsal=partial(frame, inputs.camera(32)))


def export_sizes(s: Setting) -> dict[str, int]:
    return {"triangles": 3000 * s.scale, "texture_size": s.side(324), "resolution": s.side(80)}


@row("export")
def export(s: Setting) -> Case:
    write, sizes = partial(wr.export_glb, wr.load(inputs.fitted(s), s.device), s.folder / "fit.glb"), export_sizes(s)
    rehearsal = partial(write, triangles=500, texture_size=128, resolution=32)
    return Case(f"{sizes['triangles']:,} faces", partial(write, **sizes), rehearsal=rehearsal)
