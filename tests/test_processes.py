"""Several processes, on one host and on two. These are real processes that talk over Gloo."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from helpers import events, gc_table, history, job_of, sentences, weights_of, write_csv
from safetensors.torch import load_file

import seqtune
from seqtune.data.plan import share_out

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
    flags = "--target y --steps 60 --batch-size 9 --save-every 5 --log-every 1 --device cpu --no-baselines --json"
    return ["-m", "seqtune", "train", write_csv("a.csv", gc_table(80)), "--out", out, *flags.split(), *more]


def start(command, **environment):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"} | environment, **options)


def wait_for_step(run, step, process):
    deadline = time.monotonic() + 300
    while not any(int(path.name[5:]) >= step for path in Path(run).glob("checkpoints/step-*")):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(scope="module")
def unbroken_pair(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("pair"))
        job = start([sys.executable, *arguments("run", "--devices", "2")])
        assert job.wait() == 0, job.communicate()
        return Path("run").resolve()


def test_a_job_survives_a_dead_worker_and_a_signal_byte_for_byte(unbroken_pair):
    command = [sys.executable, *arguments("run", "--devices", "2")]
    job = start(command)
    wait_for_step("run", 10, job)
    psutil.Process(job.pid).children()[1].kill()
    wait_for_step("run", 30, job)
    job.send_signal(signal.SIGUSR1)
    _, messages = job.communicate()
    assert job.returncode == 128 + signal.SIGUSR1, messages
    assert "was killed by SIGKILL. Restart 1 of 3" in messages

    result = json.loads(start(command).communicate()[0])
    assert result["resumed_from"] >= 30
    assert (weights_of("run"), history("run")) == (weights_of(unbroken_pair), history(unbroken_pair))
    ids = [line.split(",")[0] for line in Path("run/predictions/test.csv").read_text().splitlines()[1:]]
    assert len(set(ids)) == len(ids) == result["rows"]["test"]


def test_workers_do_not_outlive_a_killed_launcher():
    job = start([sys.executable, *arguments("run", "--devices", "2", "--steps", "100000")])
    wait_for_step("run", 5, job)
    workers = psutil.Process(job.pid).children()
    job.kill()
    job.communicate(timeout=30)  # its pipes close only when the workers have gone too
    assert len(workers) == 2


class Hosts:
    """Two network namespaces joined by a cable. They share this machine's disk, as a cluster's hosts share one."""

    def __init__(self):
        self.names, self.jobs = [f"seqtune-{uuid.uuid4().hex[:8]}" for _ in range(2)], []

    def ip(self, host, command):
        subprocess.run(["ip", "-n", self.names[host], *command.split()], check=True, capture_output=True)

    def build(self):
        for name in self.names:
            subprocess.run(["ip", "netns", "add", name], check=True, capture_output=True)
        self.ip(0, f"link add cable type veth peer name cable netns {self.names[1]}")
        for host in range(2):
            for command in (f"addr add 10.0.0.{host + 1}/24 dev cable", "link set cable up", "link set lo up"):
                self.ip(host, command)

    def train(self, port, timeout):
        for host in range(2):
            place = f"--nnodes 2 --nproc-per-node 1 --node-rank {host} --master-addr 10.0.0.1 --master-port {port}"
            torchrun = ["ip", "netns", "exec", self.names[host], sys.executable, "-m", "torch.distributed.run"]
            flags = arguments("run", "--set", f"runtime.timeout={timeout}")
            self.jobs.append(start([*torchrun, *place.split(), *flags], GLOO_SOCKET_IFNAME="cable"))
        return self.jobs[-2:]

    def power_off(self, job):
        if job.poll() is None:
            for process in [*psutil.Process(job.pid).children(recursive=True), job]:
                process.kill()

    def remove(self):
        for job in self.jobs:
            self.power_off(job)
        for name in self.names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


@pytest.fixture
def hosts():
    if not shutil.which("ip"):
        pytest.skip("network namespaces need the program ip")
    pair = Hosts()
    try:
        try:
            pair.build()
        except subprocess.CalledProcessError:
            pytest.skip("this user may not make network namespaces")
        yield pair
    finally:
        pair.remove()


def test_two_hosts_lose_one_and_then_their_link_and_still_finish(hosts, unbroken_pair):
    first, second = hosts.train(29501, timeout=120)
    wait_for_step("run", 10, first)
    hosts.power_off(second)
    assert "lost its connection to another" in first.communicate(timeout=120)[1]
    assert first.returncode != 0

    first, second = hosts.train(29502, timeout=10)
    wait_for_step("run", 30, first)
    hosts.ip(1, "link set cable down")
    for job in (first, second):
        assert "timed out after 10 s" in next(line for line in job.stderr if line.startswith("Error"))
        hosts.power_off(job)

    hosts.ip(1, "link set cable up")
    first, second = hosts.train(29503, timeout=120)
    outputs = [job.communicate(timeout=300)[0] for job in (first, second)]
    assert (json.loads(outputs[0])["resumed_from"] >= 30, outputs[1]) == (True, "")
    assert (weights_of("run"), history("run")) == (weights_of(unbroken_pair), history(unbroken_pair))
