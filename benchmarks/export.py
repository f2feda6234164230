"""Export a fit, validate the GLB, and compare Blender's Cycles with our own relighting from a dataset's cameras.

It needs Node.js, a folder in which `npm install gltf-validator` was run, and a Python with `bpy` 5.
"""

import json
import statistics
import subprocess
import time
from pathlib import Path

import torch
import tyro

import wrender as wr
from wrender.io.color import over_white
from wrender.io.sheets import write_sheet

_VALIDATE = """
const bytes = new Uint8Array(require("fs").readFileSync(process.argv[1]));
require("gltf-validator").validateBytes(bytes).then(report => console.log(JSON.stringify(report.issues)));
"""
_LEAST_PSNR = 28


def _is_valid(glb: Path, validator: Path) -> bool:
    result = subprocess.run(["node", "-e", _VALIDATE, glb], cwd=validator, stdout=subprocess.PIPE, check=True)
    issues = json.loads(result.stdout)
    print(f"Khronos validator: {issues['numErrors']} errors, {issues['numWarnings']} warnings")
    for issue in issues["messages"][:10]:
        print(f"  {issue['code']}: {issue['message']}")
    return issues["numErrors"] == 0


def main(
    run: Path,
    data: Path,
    /,
    bpy_python: Path,
    validator: Path,
    env: tuple[Path, ...] = (),
    out: Path = Path("export-check"),
    views: int = 2,
    size: int = 200,
    spp: int = 128,
) -> None:
    """Run the benchmark, and fail on a validator's error or a picture below 28 dB.

    Args:
        run: A flash-cache fit.
        data: Its dataset, whose cameras must be plain pinholes.
        bpy_python: A Python that can import bpy.
        validator: The folder that holds node_modules/gltf-validator.
        env: Maps to compare under, besides the exported light.
        out: The folder for the GLB and for comparison.png.
        views: How many of the test cameras to use.
        size: The pictures' width.
        spp: Samples a pixel, in both renderers.
    """
    scene, out, start = wr.load(run), out.resolve(), time.perf_counter()
    exported = wr.export_glb(scene, out / "asset.glb")
    megabytes = exported.mesh.stat().st_size / 1e6
    print(f"Exported {exported.triangles} triangles, {megabytes:.1f} MB, in {time.perf_counter() - start:.1f} s")
    valid = _is_valid(exported.mesh, validator)

    cameras = wr.load_dataset(data, "test").cameras
    cameras = [x.resized(size, size * x.height // x.width) for x in cameras[:: max(1, len(cameras) // views)][:views]]
    shots = [
        {
            "light": str(light.resolve()),
            "view": view,
            "to_world": camera.to_world.tolist(),
            "focal": float(camera.intrinsics[0]),
            "out": str(out / f"{light.stem}_{view}.exr"),
        }
        for light in (exported.light, *env)
        for view, camera in enumerate(cameras)
    ]
    job = {"glb": str(exported.mesh), "size": [size, cameras[0].height], "spp": spp, "shots": shots}
    (out / "job.json").write_text(json.dumps(job | {"threads": torch.get_num_threads()}))
    script = Path(__file__).with_name("export_cycles.py")
    subprocess.run([bpy_python, script, out / "job.json"], stdout=subprocess.DEVNULL, check=True)

    rows, scores = [], {}
    for shot in shots:
        relit = scene.relit([wr.EnvMap.load(shot["light"])])
        ours = wr.render(relit, cameras[shot["view"]], spp, seed=0, background=0).shown("color").cpu()
        rgba, name = wr.read_image(shot["out"]), Path(shot["out"]).stem
        theirs = over_white(rgba[..., :3], rgba[..., 3])
        squares = (ours - theirs).square()
        scores[name], covered = (float(-10 * x.mean().log10()) for x in (squares, squares[rgba[..., 3] > 0.5]))
        print(f"{name}: {scores[name]:.1f} dB, and {covered:.1f} dB on the object alone")
        rows.append([ours, theirs, 4 * (ours - theirs).abs()])
    write_sheet(out / "comparison.png", rows, ["wrender", "Cycles", "difference, times 4"], list(scores))
    print(f"Mean {statistics.fmean(scores.values()):.1f} dB, least {min(scores.values()):.1f} dB")
    raise SystemExit(not valid or min(scores.values()) < _LEAST_PSNR)


if __name__ == "__main__":
    tyro.cli(main)
