"""Pictures for people: labelled contact sheets. Their tensors hold display values from 0 to 1."""

import os
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from wrender.io.atomic import replacing

_LEAST_SIDE = 160  # Smaller pictures are enlarged, to leave room for their labels.


def to_bytes(picture: Tensor) -> np.ndarray:
    picture = picture[..., None].expand(-1, -1, 3) if picture.ndim == 2 else picture
    return (picture.detach().clamp(0, 1) * 255).round().byte().cpu().numpy()


def write_sheet(
    path: str | os.PathLike[str], rows: Sequence[Sequence[Tensor]], titles: Sequence[str], names: Sequence[str] = ()
) -> None:
    """Lay (H, W) or (H, W, 3) pictures out in a grid, with a title over each column and a name beside each row."""
    height, width = rows[0][0].shape[:2]
    zoom = max(1, -(-_LEAST_SIDE // width))
    height, width = height * zoom, width * zoom
    font = ImageFont.load_default(max(14, width // 16))
    top = 2 * max(14, width // 16)
    left = top + round(max(map(font.getlength, names))) if names else 0
    sheet = Image.new("RGB", (left + width * len(titles), top + height * len(rows)), "white")
    draw = ImageDraw.Draw(sheet)
    for column, title in enumerate(titles):
        draw.text((left + (column + 0.5) * width, top / 2), title, "black", font, "mm")
    for row, name in enumerate(names):
        draw.text((left / 2, top + (row + 0.5) * height), name, "black", font, "mm")
    for row, pictures in enumerate(rows):
        for column, picture in enumerate(pictures):
            tile = Image.fromarray(to_bytes(picture)).resize((width, height), Image.Resampling.NEAREST)
            sheet.paste(tile, (left + column * width, top + row * height))
    with replacing(path) as temporary:
        sheet.save(temporary)
