"""Several processes, on one host and on two. These are real processes that talk over Gloo."""

import json
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import events, gc_table, history, job_of, sentences, weights_of, write_csv
from running import Running, wait_until
from safetensors.torch import load_file

import seqtune
from seqtune.data.plan import share_out
from seqtune.errors import LostProcess
from seqtune.runtime.group import STORE_FILE, joined

# Adam would magnify the rounding in a gradient that should be zero, so its eps is raised.
USUAL = {"model": "scratch:tiny", "batch_size": 7, "log_every": 1, "quiet": True, "baselines": False, "device": "cpu"}
STEADY = {"optimizer.eps": 1e-4}


def assert_close_runs(run, other):
    ours, theirs = (load_file(Path(each) / "model" / "model.safetensors") for each in (run, other))
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=0)
    losses = [[event["loss"] for event in events(each, "train")] for each in (run, other)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    for part, scores in other.metrics.items():
        for name, value in scores.items():
            assert run.metrics[part][name] == (value and pytest.approx(value, rel=2e-3, abs=1e-4)), name


def test_work_is_shared_by_tokens_not_rows():
    dna = ["ACGT" * 25, *["ACGTAC" + "G" * place for place in range(8)]]
    encoded = job_of({"sequence": dna, "y": range(9)}, target="y").examples.encoded
    assert [share.tolist() for share in share_out(np.arange(9), encoded, 2)] == [[0], list(range(1, 9))]


def test_three_processes_give_the_masked_lm_of_one_even_with_fewer_rows_than_processes():
    Path("a.txt").write_text("\n".join(sentences(36)))
    flags = USUAL | {"task": "mlm", "dropout": 0, "epochs": 2, "split": "none", "valid": "a.txt"}
    sets = STEADY | {"data.blocks": "lines"}
    alone = seqtune.train("a.txt", out="one", set=sets, **flags)
    shared = seqtune.train("a.txt", out="three", devices=3, set=sets | {"runtime.micro_batch_tokens": 12}, **flags)
    assert (shared.result["devices"], shared.result["rows"]["train"] % 7) == (3, 1)
    assert_close_runs(shared, alone)


@pytest.mark.parametrize(("task", "optimizer"), [("electra", "lamb"), ("seq2seq", "adafactor")])
def test_a_run_moves_from_one_process_to_a_sharded_pair_and_back(task, optimizer):
    texts = sentences(45)
    table = {"text": texts} if task == "electra" else {"in": texts, "out": [text[:9] for text in texts]}
    sets = STEADY | {"optimizer.name": optimizer, "schedule.kind": "constant", "schedule.warmup_steps": 1}
    flags = USUAL | {"task": task, "dropout": 0, "eval_every": 2, "lr": 1e-3, "max_length": 32}
    alone = seqtune.train(table, out="one", steps=6, set=sets, **flags)
    seqtune.train(table, out="moved", steps=2, set=sets, **flags)
    sharding = {"runtime.strategy": "fsdp", "runtime.micro_batch_tokens": 40}
    sharded = seqtune.train(table, out="moved", steps=4, devices=2, set=sets | sharding, **flags)
    assert sharded.result["resumed_from"] == 2
    assert sharded.metrics["valid"]["loss"] == pytest.approx(events(alone, "valid")[1]["metrics"]["loss"], rel=1e-4)
    assert_close_runs(seqtune.train(table, out="moved", steps=6, set=sets, **flags), alone)


def test_a_workers_complaint_reaches_the_user_once(cli):
    outcome = cli("train", write_csv("a.csv", gc_table(20)), "--target", "z", "--devices", 2, "--device", "cpu")
    assert (outcome.status, outcome.err.count("there is no column")) == (2, 1)


def arguments(out, *more):
    flags = "--target y --steps 12 --batch-size 9 --save-every 2 --log-every 1 --device cpu --no-baselines --json"
    return ["-m", "seqtune", "train", write_csv("a.csv", gc_table(80)), "--out", out, *flags.split(), *more]


def wait_for_checkpoint(step, *jobs):
    """It is sealed while the next step goes on."""
    wait_until(Path(f"run/checkpoints/step-{step:08d}").exists, *jobs)


@pytest.fixture(scope="module")
def unbroken_pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    with chdir(folder), closing(Running(folder)) as running:
        running.start([sys.executable, *arguments("run", "--devices", "2")]).wait()
    return folder / "run"


def test_a_job_survives_a_dead_worker_a_signal_and_a_killed_launcher_byte_for_byte(running, unbroken_pair):
    command = [sys.executable, *arguments("run", "--devices", "2")]
    early, middle, late = running.hold(3), running.hold(7), running.hold(11)
    job = running.start(command)
    early.reached(job, count=2)
    wait_for_checkpoint(2, job)
    job.children()[1].kill()
    early.release()
    middle.reached(job, count=2)
    job.process.send_signal(signal.SIGUSR1)
    assert "was killed by SIGKILL. Restart 1 of 3" in job.wait(128 + signal.SIGUSR1).err

    job = running.start(command)
    workers = late.reached(job, count=2)
    wait_for_checkpoint(10, job)
    assert sorted(workers) == sorted(child.pid for child in job.children())
    job.kill(children=False)  # the workers must not outlive it
    late.release()

    result = json.loads(running.start(command).wait().out)
    assert [event["resumed_from"] for event in events("run", "resume")] == [2, 7, 10]
    assert (weights_of("run"), history("run")) == (weights_of(unbroken_pair), history(unbroken_pair))
    ids = [line.split(",")[0] for line in Path("run/predictions/test.csv").read_text().splitlines()[1:]]
    assert len(set(ids)) == len(ids) == result["rows"]["test"]


@pytest.mark.parametrize(
    ("words", "kind", "message"),
    [
        ("Application timeout caused pair closure", LostProcess, "timed out after 60 s"),
        ("[gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 60000ms", LostProcess, "timed out after 60 s"),
        ("shapes cannot be multiplied", RuntimeError, "^shapes"),
    ],
)
def test_each_of_gloos_words_for_a_timeout_is_explained(monkeypatch, words, kind, message):
    """Which of them a backward pass raises is decided by a race between Gloo's threads."""
    place = {"RANK": "0", "WORLD_SIZE": "1", STORE_FILE: "store", "TORCH_CPP_LOG_LEVEL": "ERROR"}
    for name, value in (place | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # torch replaces it
    with pytest.raises(kind, match=message), joined("cpu", 60):
        raise RuntimeError(words)


class Hosts:
    """Two network namespaces joined by a cable. They share this machine's disk, as a cluster's hosts share one."""

    def __init__(self, running):
        self.names, self.running = [f"seqtune-{uuid.uuid4().hex[:8]}" for _ in range(2)], running

    def ip(self, host, command):
        subprocess.run(["ip", "-n", self.names[host], *command.split()], check=True, capture_output=True)

    def build(self):
        for name in self.names:
            subprocess.run(["ip", "netns", "add", name], check=True, capture_output=True)
        self.ip(0, f"link add cable type veth peer name cable netns {self.names[1]}")
        for host in range(2):
            for command in (f"addr add 10.0.0.{host + 1}/24 dev cable", "link set cable up", "link set lo up"):
                self.ip(host, command)

    def train(self, port, *more, **environment):
        flags, jobs = arguments("run", *more), []
        for host in range(2):
            place = f"--nnodes 2 --nproc-per-node 1 --node-rank {host} --master-addr 10.0.0.1 --master-port {port}"
            torchrun = ["ip", "netns", "exec", self.names[host], sys.executable, "-m", "torch.distributed.run"]
            command = [*torchrun, *place.split(), *flags]
            jobs.append(self.running.start(command, GLOO_SOCKET_IFNAME="cable", **environment))
        return jobs

    def remove(self):
        for name in self.names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


@pytest.fixture
def hosts(running):
    if not shutil.which("ip"):
        pytest.skip("network namespaces need the program ip")
    pair = Hosts(running)
    try:
        try:
            pair.build()
        except subprocess.CalledProcessError:
            pytest.skip("this user may not make network namespaces")
        yield pair
    finally:
        pair.remove()


def test_two_hosts_lose_one_and_then_their_link_and_still_finish(running, hosts, unbroken_pair):
    early, late = running.hold(3), running.hold(7)
    first, second = hosts.train(29501)
    early.reached(first, second, count=2)
    wait_for_checkpoint(2, first)
    second.kill()
    early.release()
    assert "Error: Process 0 of 2 lost its connection to another" in first.wait(1).err

    jobs = hosts.train(29502, "--set", "runtime.timeout=2", TEST_TIMEOUT_STRETCH="100")
    late.reached(*jobs, count=2)
    wait_for_checkpoint(6, *jobs)
    hosts.ip(1, "link set cable down")
    late.release()
    for rank, job in enumerate(jobs):
        job.wait_to_say(f"Error: Process {rank} of 2 timed out after 2 s")
        job.kill()

    hosts.ip(1, "link set cable up")
    first, second = hosts.train(29503)
    assert (json.loads(first.wait().out)["resumed_from"], second.wait().out) == (6, "")
    assert (weights_of("run"), history("run")) == (weights_of(unbroken_pair), history(unbroken_pair))
