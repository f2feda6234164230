import os

import pytest
import torch
from folders import write_blender
from hypothesis import HealthCheck, settings

import wrender as wr

# Seeded and quick. The first example of a test may compile a kernel, so there is no deadline.
settings.register_profile(
    "wrender",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("wrender")


def pytest_configure():
    """Processes that each spin on all cores slow each other tenfold, so they share the cores out."""
    torch.set_num_threads(max(1, torch.get_num_threads() // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))))


def pytest_addoption(parser):
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.addoption("--device", default=default, help="where the tests run: cpu or cuda")


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def rand(device):
    """Uniform float64 numbers on the device."""
    return lambda *shape: torch.rand(shape, dtype=torch.float64).to(device)


@pytest.fixture(scope="session")
def truth(device):
    return wr.scenes.still_life(64).to(device)


@pytest.fixture(scope="session")
def photos(truth):
    return wr.scenes.photograph(truth, wr.scenes.dome(24, size=48), spp=16)


@pytest.fixture
def blender_folder(photos, tmp_path):
    return write_blender(tmp_path / "data", photos)
