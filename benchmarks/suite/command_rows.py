"""Start-up and the command line. Every call is a process of its own, whose start is timed too."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from suite import inputs, peers
from suite.fit_rows import export_sizes
from suite.rows import Case, Reported, Setting, Work, row

# A child's `ru_maxrss` would start from its parent's.
_PEAK = "\nimport re; print(re.findall(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[0])"
_COMMAND = """
import wrender.cli
try:
    raise SystemExit(wrender.cli.main())
except SystemExit as stop:
    if stop.code:
        raise
"""
_MITSUBA = "import mitsuba as mi; mi.set_variant('{variant}_ad_rgb')"
_FIRST_RENDER = """
import wrender as wr
from wrender import render
start = time.perf_counter()
scene = wr.Scene([wr.scenes.sphere(wr.Disney(0.5))], [wr.scenes.sky("sunset")]).to("{device}")
render(scene, wr.Camera.look_at((0, -4, 0), (0, 0, 0), width=64, height=64), 4).rgb.cpu()
"""
_FIRST_IN_MITSUBA = """
start = time.perf_counter()
film, pose = dict(type="hdrfilm", width=64, height=64), mi.ScalarTransform4f().look_at((0, -4, 0), 0, (0, 0, 1))
sky = dict(type="envmap", bitmap=mi.Bitmap(mi.TensorXf(mi.Float([1.0] * 98304), (128, 256, 3))))
sensor = dict(type="perspective", fov=40, film=film, to_world=pose)
scene = dict(type="scene", integrator=dict(type="path"), ball=dict(type="sphere"), sky=sky, sensor=sensor)
mi.render(mi.load_dict(scene), spp=4).numpy()
"""


def _python(program: str, *words: object, own_clock: bool = False) -> Reported:
    """With `own_clock`, the time counts from the program's `start`."""
    ending = "\nprint(time.perf_counter() - start)" * own_clock + _PEAK
    start = time.perf_counter()
    command = [sys.executable, "-c", f"import time\n{program}{ending}", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise RuntimeError(" ".join(done.stderr.splitlines()[::-1]))
    lines = done.stdout.splitlines()
    return Reported(float(lines[-2]) if own_clock else time.perf_counter() - start, 1024 * int(lines[-1]))


def _mitsuba(s: Setting, program: str = "") -> dict[str, Work]:
    peers.find_llvm()
    start = _MITSUBA.format(variant="cuda" if s.device.type == "cuda" else "llvm")
    work = partial(_python, start + program, own_clock=bool(program))
    work()  # Fills its cache of kernels.
    return {"Mitsuba": work}


@row("wrender --help", scales=(1,))
def show_help(s: Setting) -> Case:
    return Case("", partial(_python, _COMMAND, "--help"))


@row("import", scales=(1,))
def import_render(s: Setting) -> Case:
    return Case("", partial(_python, "from wrender import render"), partial(_mitsuba, s), rehearsal=lambda: None)


@row("first render", scales=(1,))
def first_render(s: Setting) -> Case:
    ours = partial(_python, _FIRST_RENDER.format(device=s.device), own_clock=True)
    return Case("64² × 4", ours, partial(_mitsuba, s, _FIRST_IN_MITSUBA), rehearsal=ours)


def _fit(s: Setting) -> tuple[str, list[object]]:
    options = ["--method", "ngp", "--steps", 60, "--out", s.folder / "run", "--overwrite"]
    return f"{inputs.PHOTOS * s.scale} photos", ["fit", inputs.capture(s), *options]


def _frame(s: Setting, relit: bool) -> tuple[str, list[object]]:
    command = ["relight", "--env", inputs.sky_file(s)] if relit else ["render"]
    options = ["--frames", 1, "--size", s.side(64), "--spp", 16, "--out", s.folder / "frames"]
    return f"{s.side(64)}² × 16", [*command, inputs.fitted(s), *options]


def _export(s: Setting) -> tuple[str, list[object]]:
    sizes = export_sizes(s)
    options = [f"--{name.replace('_', '-')}={value}" for name, value in sizes.items()]
    return f"{sizes['triangles']:,} faces", ["export", inputs.fitted(s), "--out", s.folder / "fit.glb", *options]


@row("wrender export", words=_export)
@row("wrender relight", words=partial(_frame, relit=True))
@row("wrender render", words=partial(_frame, relit=False))
@row("wrender fit, ngp", words=_fit)
def command(s: Setting, words: Callable[[Setting], tuple[str, list[object]]]) -> Case:
    """The rows before these have compiled their kernels."""
    size, arguments = words(s)
    return Case(size, partial(_python, _COMMAND, *arguments, "--device", s.device), rehearsal=lambda: None)
