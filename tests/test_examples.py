import runpy
from pathlib import Path

import pytest

import wrender as wr

EXAMPLES = Path(__file__).parents[1] / "examples"
# Small settings, and the most of its error that the example may then leave
SMALL = {
    "compare_gradients": ({"spp": 1024, "size": 6}, 0.5),
    "own_field": ({"steps": 40, "size": 16}, 0.6),
    "recover_from_shadow": ({"steps": 100, "size": 24}, 0.85),
    "recover_light": ({"steps": 80, "size": 24}, 0.4),
    "recover_texture": ({"steps": 80, "size": 24}, 0.7),
    "refine_pose": ({"steps": 60, "size": 24}, 0.5),
}


def run(name, path, **options):
    return runpy.run_path(EXAMPLES / f"{name}.py")["main"](path, **options)


@pytest.mark.parametrize("name", SMALL)
def test_an_example_makes_progress_and_a_picture_in_under_sixty_lines(name, tmp_path):
    options, most = SMALL[name]

    assert run(name, tmp_path / "out.png", **options) < most
    assert wr.read_image(tmp_path / "out.png").std() > 0.02
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 60


def test_the_relighting_example_runs(tmp_path):
    run("relight", tmp_path / "relit.png", minutes=0.05, size=24)
    assert wr.read_image(tmp_path / "relit.png").shape == (48, 72, 3)
