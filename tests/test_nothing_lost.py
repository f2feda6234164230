import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import wrender as wr
from wrender.fitting import training
from wrender.fitting.radiance_stage import RadianceStage
from wrender.fitting.run_folder import RunFolder
from wrender.io import archive

FIT = {"method": "ngp", "steps": 4, "device": "cpu", "progress": False}
FILES = ["checkpoint.safetensors", "loss.png", "previews", "scene.safetensors"]


@pytest.fixture(scope="module")
def few(photos):
    return wr.Dataset(photos.cameras[::4], photos.images[::4])


@pytest.fixture(scope="module")
def unbroken(few, tmp_path_factory):
    wr.fit(few, out=(run := tmp_path_factory.mktemp("run")), **FIT)
    return run


def assert_resumes(few, run, unbroken, **options):
    wr.fit(few, out=run, resume=True, **FIT, **options)
    torch.testing.assert_close(wr.load(run, "cpu").state_dict(), wr.load(unbroken, "cpu").state_dict(), atol=0, rtol=0)
    assert set(FILES) <= {path.name for path in run.iterdir()} and not list(run.rglob(".*"))


@contextmanager
def full_disk():
    """Yields a function after which no file may grow beyond 10 kB."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_stops_the_fit_and_keeps_the_last_checkpoint(few, unbroken, tmp_path, monkeypatch):
    loss = RadianceStage.loss
    with monkeypatch.context() as patch, full_disk() as fill, pytest.raises(OSError, match=r"checkpoint\.safetensors"):
        patch.setattr(training, "CHECKPOINT_SECONDS", 0)
        patch.setattr(RadianceStage, "loss", lambda *x: (x[1] == 2 and fill()) or loss(*x))
        wr.fit(few, out=tmp_path, **FIT)

    assert archive.read_archive(tmp_path / FILES[0], "checkpoint")[0]["schedule"]["steps"] == 2
    assert not list(tmp_path.rglob(".*"))
    assert_resumes(few, tmp_path, unbroken)


def test_a_kill_while_the_last_files_are_written_loses_nothing(few, unbroken, tmp_path):
    shutil.copy(unbroken / FILES[0], tmp_path)
    program = (
        "import os, sys; from wrender.io.atomic import replacing\n"
        "with replacing(sys.argv[1]) as a, replacing(sys.argv[2]) as b:\n"
        "    a.write_text('half'); a.with_name('.tmp').touch(); os.kill(os.getpid(), 9)"
    )
    killed = subprocess.run([sys.executable, "-c", program, tmp_path / FILES[0], tmp_path / "previews/a"], check=False)

    assert killed.returncode == -signal.SIGKILL and len(list(tmp_path.rglob(".*"))) == 3
    assert_resumes(few, tmp_path, unbroken)


@pytest.mark.parametrize("removed", range(1, 4))
def test_a_run_whose_overwriting_was_cut_short_may_be_resumed(removed, unbroken, tmp_path, monkeypatch):
    run, unlink, calls = shutil.copytree(unbroken, tmp_path / "run"), Path.unlink, iter(range(removed))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Path, "unlink", lambda path: (next(calls), unlink(path)))
        RunFolder(run, resume=False, overwrite=True).begin()

    assert RunFolder(run, resume=True, overwrite=False).resuming


def test_a_checkpoint_of_a_model_of_another_size_is_refused_and_kept(few, unbroken, tmp_path, monkeypatch):
    run = shutil.copytree(unbroken, tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="run: was begun by another version"):
        patch.setattr(RadianceStage, "recipe", RadianceStage.recipe._replace(coarsest=20))
        wr.fit(few, out=run, resume=True, **FIT)

    assert_resumes(few, run, unbroken)


def test_checkpoints_come_every_minute_even_when_steps_are_slow(few, tmp_path, monkeypatch):
    now, saved, loss = [0], [0], RadianceStage.loss
    monkeypatch.setattr(training, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(RadianceStage, "loss", lambda *x: now.__setitem__(0, now[0] + 25) or loss(*x))
    monkeypatch.setattr(RunFolder, "write_checkpoint", lambda *_: saved.append(now[0]))

    wr.fit(few, out=tmp_path, **FIT)

    assert [b - a for a, b in pairwise(saved)] == [50, 50]


def test_tensorboard_shows_each_step_once_after_a_crash(few, unbroken, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    write = RunFolder.write_checkpoint
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(RunFolder, "write_checkpoint", lambda *x: 1 / (3 - x[1]["schedule"]["steps"]) and write(*x))
        wr.fit(few, out=tmp_path, tensorboard=True, **FIT)
    assert_resumes(few, tmp_path, unbroken, tensorboard=True)

    log = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    history = archive.read_archive(tmp_path / FILES[0], "checkpoint")[0]["history"]
    logged = log.Scalars(f"error/{history[0][0]}")
    assert [x.step for x in logged] == [1, 2, 3, 4] and [x.value for x in logged] == pytest.approx(
        [x[2] for x in history]
    )
    assert log.Images("preview/color")[-1].step == 4
    with pytest.raises(ValueError, match="tensorboard needs the run folder"):
        wr.fit(few, tensorboard=True, **FIT)


def density_of(content):
    return content["objects"][0]["arguments"]["density"]


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c: density_of(c).update(kind="os.system"), "os.system"),
        (lambda c: density_of(c)["arguments"].update(step=1e-30), "step at least"),
        (lambda c: density_of(c)["arguments"].update(width=0), "width must be positive"),
        (lambda c: density_of(c)["arguments"]["grid"].update(bounds=[0, 10**400]), "not finite or is beyond"),
        (lambda c: density_of(c)["arguments"]["grid"].update(width=10**12), "size mismatch"),
        (lambda c: c["objects"].extend(c["objects"] * 1000), "Missing key"),
        (lambda c: c.update(lights=nested(400)), "nested more than"),
        (lambda c: c.update(lights="x" * 2**24), "the limit is"),
    ],
)
def test_an_absurd_header_is_refused_when_the_scene_is_opened(spoil, message, tmp_path, monkeypatch):
    content, tensors = archive.read_archive(Path(__file__).parent / "released/ngp-1.safetensors", "scene")
    spoil(content)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "MAX_DOCUMENT", 2**30)
        archive.write_archive(tmp_path / "scene.safetensors", "scene", content, tensors)

    with pytest.raises(ValueError, match=rf"scene\.safetensors: .*{message}"):
        wr.load(tmp_path)


def test_a_pickle_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save(Payload(), tmp_path / "scene.safetensors")
    with pytest.raises(ValueError, match="not a scene file"):
        wr.load(tmp_path)
    assert not (tmp_path / "ran").exists()
