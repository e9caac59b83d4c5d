"""Two processes with gloo on loopback. This file is also the script that they run."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import elman
from elman.tasks import TASKS
from elman.training.trainer import Trainer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def gradients(task, data, options):
    """[steps, weights], as the optimiser is given them. Three steps take in any state that is carried."""
    seen, update = [], Trainer.update

    def record(trainer, *numbers):
        slopes = (torch.zeros_like(w) if w.grad is None else w.grad for w in trainer.weights.values())
        seen.append(torch.cat([slope.flatten() for slope in slopes]))
        return update(trainer, *numbers)

    with patch.object(Trainer, "update", record):
        elman.train(task, data, progress=False, steps=3, dropout=0, learning_rate=1e-3, **options)
    return torch.stack(seen)


def train_as_a_rank(folder):
    jobs = json.loads((folder / "jobs.json").read_text())
    results = {task: gradients(task, *job) for task, job in jobs.items()}
    data, _ = jobs["text"]
    results["one row"] = gradients("text", data, {"hidden": 8, "batch": 1})
    # Rank 1's clock runs slow, and it would go on for longer, with a larger model.
    now, pace = time.monotonic, 1 + 9 * int(os.environ["RANK"])
    with patch.object(time, "monotonic", lambda: now() / pace):
        model = elman.train("text", data, minutes=0.02, progress=False)
    results["by the clock"] = model.training["steps"], torch.tensor(model.bundle.network.embedding)
    torch.save(results, folder / f"rank{os.environ['RANK']}.pt")


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    from tiny_tasks import tiny

    folder = tmp_path_factory.mktemp("ranks")
    jobs = {task: tiny(task, folder) for task in TASKS}
    (folder / "jobs.json").write_text(json.dumps(jobs, default=str))
    line = [*TORCHRUN, f"--master-port={free_port()}", __file__, folder]
    ended = subprocess.run(line, env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=600)
    assert ended.returncode == 0, ended.stderr
    return jobs, *(torch.load(folder / f"rank{rank}.pt") for rank in range(2))


@pytest.mark.parametrize("task", TASKS)
def test_two_processes_have_the_gradients_of_one_on_the_joined_batch(task, two):
    jobs, first, second = two
    alone = gradients(task, *jobs[task])
    assert alone.abs().amax(1).min() > 1e-3
    assert torch.equal(first[task], second[task])
    torch.testing.assert_close(first[task], alone, rtol=1e-3, atol=2e-5)


def test_a_process_may_have_no_row_of_a_batch(two):
    jobs, _, second = two
    alone = gradients("text", jobs["text"][0], {"hidden": 8, "batch": 1})
    torch.testing.assert_close(second["one row"], alone, rtol=1e-3, atol=2e-5)


def test_processes_agree_on_the_size_and_on_when_the_time_is_up(two):
    (steps, weights), (other_steps, other_weights) = (rank["by the clock"] for rank in two[1:])
    assert steps == other_steps
    assert torch.equal(weights, other_weights)


@pytest.mark.slow
def test_when_a_process_dies_the_other_says_so_and_the_run_resumes(tmp_path):
    from tiny_tasks import tiny

    data, _ = tiny("text", tmp_path)

    def start(name, *more):
        """Each in a folder of its own, as on two machines."""
        line = [sys.executable, "-m", "elman", "train", "text", data, "-o", name, "--log=log.jsonl", *more]
        line += ["--hidden=8", "--batch=4", "--window=8", "--steps=120", "--dropout=0.3"]
        place = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return [
            subprocess.Popen(
                line, env=os.environ | LOOPBACK | place | {"RANK": rank}, cwd=tmp_path / rank, **pipes
            )
            for rank in "01"
        ]

    for rank in "01":
        (tmp_path / rank).mkdir()
    first, second = start("broken.elman")
    while not (tmp_path / "0" / "broken.elman.checkpoint").exists() and first.poll() is None:
        time.sleep(0.002)
    second.kill()
    said = first.communicate(timeout=120)[1]
    second.communicate()
    assert first.returncode == 2
    assert "another of the run's 2 processes has ended" in said
    assert "Traceback" not in said

    for name, more in (("whole.elman", []), ("broken.elman", ["--resume"])):
        first, second = start(name, *more)
        (out, err), silent = first.communicate(timeout=300), second.communicate(timeout=120)
        assert (first.returncode, second.returncode, silent) == (0, 0, ("", "")), err
    assert "Resuming after step 1" in err
    assert "120 steps" in out
    assert (tmp_path / "0" / "broken.elman").read_bytes() == (tmp_path / "0" / "whole.elman").read_bytes()
    assert not list((tmp_path / "1").iterdir())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, "already in use"),
        ({"MASTER_PORT": ""}, "MASTER_PORT expected"),
        ({"RANK": "2"}, "below WORLD_SIZE"),
    ],
)
def test_processes_that_cannot_meet_give_the_cause(changes, cause, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        place = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
        for name, value in (place | {"MASTER_PORT": str(taken.getsockname()[1])} | changes).items():
            monkeypatch.setenv(name, value)
        with pytest.raises(elman.ElmanError, match=cause):
            elman.train("text", __file__, steps=1, device="cpu")


if __name__ == "__main__":
    train_as_a_rank(Path(sys.argv[1]))
