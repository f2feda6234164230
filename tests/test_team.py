"""Two gloo processes on loopback."""

import os
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import wrender as wr
from wrender.cli import main
from wrender.fitting.pixels import TrainingPixels
from wrender.fitting.radiance_stage import RadianceStage

# Runs the command line, and notes each step's batch and gradient and every file that it writes.
WORKER = """
import os, sys, torch
from safetensors.torch import save_file
from wrender.cli import main
from wrender.fitting import radiance_stage, run_folder, sampler

notes, rank = sys.argv[1], os.environ["RANK"]
draw, update, write = sampler.PixelSampler.draw, radiance_stage.RadianceStage.update, run_folder.write_archive
seen = {}

def noted_draw(self, *arguments):
    seen["random"] = torch.get_rng_state()
    return draw(self, *arguments)

def noted_update(self, *arguments):
    state = {"gradient." + name: x.grad for name, x in self.named_parameters() if x.grad is not None}
    state |= self.state_dict(prefix="state.") | seen
    save_file({name: x.clone() for name, x in state.items()}, f"{notes}/{rank}.st")
    update(self, *arguments)

def noted_write(*arguments):
    open(f"{notes}/wrote-{rank}", "w").close()
    write(*arguments)

sampler.PixelSampler.draw, radiance_stage.RadianceStage.update = noted_draw, noted_update
run_folder.write_archive = noted_write
sys.exit(main(sys.argv[2:]))
"""


def torchrun(*words):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        port,
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, *map(str, [*launcher, *words])], check=True, env=os.environ | loopback, timeout=600)


def part(tensors, prefix):
    return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}


def test_two_processes_follow_the_gradient_of_both_batches_and_one_writes(blender_folder, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    run = tmp_path / "run"

    torchrun(tmp_path / "worker.py", tmp_path, "fit", blender_folder, "--out", run, "--method", "ngp", "--steps", 3)

    notes = [load_file(tmp_path / f"{rank}.st") for rank in (0, 1)]
    stage, alone = RadianceStage(TrainingPixels(wr.load_dataset(blender_folder), torch.device("cpu"))), []
    for noted in notes:
        stage.load_state_dict(part(notes[0], "state.") | {"sampler.cumulative": noted["state.sampler.cumulative"]})
        stage.sharpness = stage.sharpness - 1 / 200  # As it was before the step
        torch.set_rng_state(noted["random"])
        alone.append(torch.autograd.grad(stage.loss(2, 2 / 3).value, stage.glow.density.grid.table)[0])
    for noted in notes:
        found, scale = noted["gradient.glow.density.grid.table"], float(alone[0].abs().max())
        torch.testing.assert_close(found, (alone[0] + alone[1]) / 2, atol=1e-4 * scale, rtol=0)
        assert (found - alone[0]).abs().max() > 0.01 * scale
    torch.testing.assert_close(*(part(noted, "state.glow.") for noted in notes), atol=0, rtol=0)
    assert [path.name for path in tmp_path.glob("wrote-*")] == ["wrote-0"] and wr.load(run).objects


def test_two_processes_render_the_frames_that_one_does(tmp_path):
    wr.Scene([wr.scenes.torus(wr.Disney(0.6))], [wr.scenes.sky("sunset")]).save(tmp_path / "ring.safetensors")
    words = [
        "render",
        tmp_path / "ring.safetensors",
        "--frames",
        3,
        "--size",
        16,
        "--layers",
        "color",
        "--device",
        "cpu",
    ]

    torchrun("-m", "wrender", *words, "--out", tmp_path / "two")
    assert main([*map(str, words), "--out", str(tmp_path / "one")]) == 0

    one, two = ([path.read_bytes() for path in sorted((tmp_path / name).iterdir())] for name in ("one", "two"))
    assert one == two and len(set(one)) == 3


def test_a_distributed_fit_needs_a_process_group(photos):
    with pytest.raises(ValueError, match="init_process_group"):
        wr.fit(photos, steps=1, distributed=True)
