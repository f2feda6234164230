"""Poses for a bare folder of photos: pycolmap finds them once, and they are kept as a COLMAP model."""

import json
import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image

from wrender.datasets.colmap import quiet_pycolmap, read_colmap
from wrender.datasets.finding import natural_order
from wrender.datasets.frames import Capture
from wrender.datasets.parsing import blaming, check_count, read_json
from wrender.io.atomic import replacing
from wrender.io.color import to_srgb
from wrender.io.images import decode, read_header, read_stored, upright

POSES_FOLDER = "poses"
_RECORD = "photos.json"  # Each photo's name and number of bytes. It is written last, so it marks a complete model.
_LONGEST_SIDE = 1600  # Of the copies in which features are found
_EXHAUSTIVE = 60  # More photos than this are matched only with those near them in the order of their names.
_LEAST_PHOTOS, _MAX_THREADS = 3, 8  # Each thread that finds features holds a photo's whole pyramid.


def _stage(photo: Path, index: int, folder: Path) -> tuple[str, tuple[int, int]]:
    """Write a small, upright, grey copy, in a folder for its kind of camera. Give its name, and the photo's size."""
    header = read_header(photo)
    stored = upright(read_stored(photo), header.orientation)[..., :3]
    if stored.dtype != np.uint8:
        stored = (to_srgb(decode(np.ascontiguousarray(stored)).clamp(0, 1)) * 255).round().byte().numpy()
    picture = Image.fromarray(stored).convert("L")
    size, name = picture.size, f"{picture.width}x{picture.height}-{header.focal_35mm}/{index:06}.jpg"
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    exif = Image.Exif()
    if header.focal_35mm:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = header.focal_35mm
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    picture.save(folder / name, quality=98, exif=exif)
    return name, size


def _reconstruct(pycolmap: Any, photos: Sequence[Path], scratch: Path) -> Any:
    """The largest model, for the upright photos under their own names and at their own size."""
    from scipy.spatial.transform import Rotation  # At the top, it would slow every command that reads cameras.

    database, copies, threads = scratch / "features.db", scratch / "copies", min(torch.get_num_threads(), _MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        staged = list(pool.map(lambda index: _stage(photos[index], index, copies), range(len(photos))))
    pycolmap.set_random_seed(0)
    extraction = {"num_threads": threads, "sift": {"max_num_features": 4096}}
    pycolmap.extract_features(
        database, copies, camera_mode=pycolmap.CameraMode.PER_FOLDER, extraction_options=extraction
    )
    match = pycolmap.match_exhaustive if len(photos) <= _EXHAUSTIVE else pycolmap.match_sequential
    match(database, matching_options={"num_threads": torch.get_num_threads()})
    options = {"num_threads": torch.get_num_threads(), "random_seed": 0, "extract_colors": False}
    models = pycolmap.incremental_mapping(database, copies, scratch, options).values()
    model = max(models, key=lambda model: model.num_reg_images(), default=None)
    if model is None or model.num_reg_images() < _LEAST_PHOTOS:
        raise ValueError(
            f"{photos[0].parent}: no poses could be found for its {len(photos)} photos. They must be sharp, overlap by "
            "more than half, and show a still, textured scene from different places"
        )
    ups = []
    for image in (model.images[key] for key in model.reg_image_ids()):
        index = int(Path(image.name).stem)
        image.name = photos[index].name
        model.cameras[image.camera_id].rescale(*staged[index][1])
        ups.append(-image.cam_from_world().rotation.matrix()[1])
    # People hold a camera about level, so its mean up is the world's.
    turn = Rotation.align_vectors([0, 0, 1], np.mean(ups, axis=0))[0].as_matrix()
    model.transform(pycolmap.Sim3d(1.0, pycolmap.Rotation3d(turn), np.zeros(3)))
    return model


def find_poses(photos: Sequence[Path], folder: Path) -> None:
    """Run structure from motion, and write the model to `folder`. Nothing is written beside the photos."""
    with blaming(photos[0].parent):
        check_count(len(photos))
    with quiet_pycolmap(photos[0].parent) as pycolmap, TemporaryDirectory() as scratch:
        logging.getLogger(__name__).warning(f"Finding the poses of {len(photos)} photos, to keep in {folder}")
        model = _reconstruct(pycolmap, sorted(photos, key=lambda photo: natural_order(photo.name)), Path(scratch))
        folder.mkdir(parents=True, exist_ok=True)
        model.write_binary(folder)
    if lost := len(photos) - model.num_reg_images():
        logging.getLogger(__name__).warning(f"Skipped {lost} of the {len(photos)} photos, for which no pose was found")
    with replacing(folder / _RECORD) as temporary:
        temporary.write_text(json.dumps({photo.name: photo.stat().st_size for photo in photos}, indent=1))


def read_bare(root: Path, photos: Sequence[Path], split: str, poses: Path | None) -> Capture:
    """Only training finds poses. New ones would lie in another frame than the fit that is to be tested."""
    if poses is None:
        raise ValueError(
            f"{root}: holds photos but no poses; give a folder to keep them in as poses, such as the run's"
        )
    folder, start = poses / POSES_FOLDER, time.monotonic()
    if not (folder / _RECORD).is_file():
        if split != "train":
            raise FileNotFoundError(
                f"{folder}: holds no poses for {root}; a fit, or loading the train split, finds them"
            )
        find_poses(photos, folder)
    searched = time.monotonic() - start
    known = read_json(folder / _RECORD)
    if known != {photo.name: photo.stat().st_size for photo in photos}:
        raise ValueError(f"{folder}: holds the poses of other photos than {root} has; delete it, or use another folder")
    capture = read_colmap(folder, root, photos[0].parent)
    note = f"Poses: found for {len(capture.frames)} of {len(photos)} photos, and kept in {folder}"
    return capture._replace(layout="photos without poses", notes=[note], upright=True, search_seconds=searched)
