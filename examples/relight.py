"""Photograph a scene, recover it from the photos, and relight it. Writes relit.png: ours above, the truth below."""

from pathlib import Path

import torch

import wrender as wr


def main(path: Path = Path("relit.png"), minutes: float = 1.5, size: int = 160) -> None:
    truth = wr.scenes.still_life()
    photos = wr.scenes.photograph(truth, wr.scenes.dome(40, size), spp=16)  # Or wr.load_dataset(folder)

    recovered = wr.fit(photos, method="flash-cache", minutes=minutes)

    camera = wr.Camera.look_at((0, -3.5, 1.8), (0, 0, -0.08), fov_deg=31, width=size, height=size)
    skies = [wr.scenes.sky(name) for name in ("sunset", "moonlight", "neon")]  # Or wr.EnvMap.load("sky.exr")
    rows = [[wr.render(scene.relit([sky]), camera).rgb.cpu() for sky in skies] for scene in (recovered, truth)]
    wr.write_image(path, torch.cat([torch.cat(row, dim=1) for row in rows]))
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
