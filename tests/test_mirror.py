"""Mirrors, on a folder and on a real S3-compatible server (SeaweedFS) on the loopback interface."""

import os
import random
import shutil
import socket
from contextlib import chdir, closing, suppress
from functools import partial
from pathlib import Path

import fsspec
import pytest
from helpers import codes, gc_table, history, stopping_at, weights_of
from running import Running, wait_until

import seqtune
from seqtune.runs.mirror import Mirror


def train(out, **flags):
    usual = {"target": "y", "steps": 9, "batch_size": 8, "save_every": 2, "eval_every": 3, "baselines": False}
    return seqtune.train(gc_table(60), out=out, quiet=True, **usual | flags)


def stop(step, out, mirror):
    with stopping_at(step), pytest.raises(seqtune.Interrupted):
        train(out, mirror=mirror)


def free_ports(count):
    """Below those that the system hands out, so that no other process is given one before the server has bound it."""
    found = []
    for port in random.SystemRandom().sample(range(20000, 32768), 200):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            found.append(port)
    return found[:count]


def stores_files(port, store):
    """The server listens before its parts have found each other."""
    try:
        socket.create_connection(("127.0.0.1", port)).close()
        store.makedirs("runs", exist_ok=True)
        store.pipe_file("runs/probe", content := bytes(100_000))
        return store.cat_file("runs/probe") == content
    except OSError:
        return False


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's program weed is not on the PATH")
    s3fs = pytest.importorskip("s3fs")
    names = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports, folder = free_ports(len(names)), tmp_path_factory.mktemp("s3")
    flags = "server -s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.port.iceberg=0 -master.telemetry=false -master.peers=none"
    command = ["weed", *flags.split(), "-master.volumeSizeLimitMB=64", "-volume.max=20", f"-dir={folder}"]
    command += [f"{name}={port}" for name, port in zip(names, ports, strict=True)]
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "testing", "AWS_EC2_METADATA_DISABLED": "true"}
    keys |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports[0]}", "AWS_DEFAULT_REGION": "us-east-1", "no_proxy": "*"}
    with pytest.MonkeyPatch.context() as patch, closing(Running(folder)) as running:
        for name, value in keys.items():
            patch.setenv(name, value)
        with chdir(folder):
            server = running.start(command)
        wait_until(partial(stores_files, ports[0], s3fs.S3FileSystem()), server)
        yield "s3://runs"


@pytest.fixture(params=["folder", "s3"])
def mirror(request, tmp_path):
    return f"{request.getfixturevalue('s3') if request.param == 's3' else f'file://{tmp_path}'}/{tmp_path.name}"


def test_another_machine_goes_on_from_the_mirror_and_a_third_predicts(mirror):
    unbroken = train("unbroken")
    stop(5, "first", mirror)
    shutil.rmtree("first")
    run = train("second", mirror=mirror)
    assert run.result["resumed_from"] == 5
    assert (weights_of(run), history(run)) == (weights_of(unbroken), history(unbroken))
    store, root = fsspec.url_to_fs(mirror)
    assert sorted(Path(path).parent.name for path in store.glob(f"{root}/checkpoints/*/state.json")) == sorted(
        os.listdir("second/checkpoints")
    )
    assert seqtune.load(mirror).predict(["ACGT"]) == unbroken.load().predict(["ACGT"])


def test_a_damaged_or_half_sent_checkpoint_gives_way_to_the_one_before(mirror):
    stop(5, "first", mirror)
    store, root = fsspec.url_to_fs(mirror)
    store.pipe_file(f"{root}/checkpoints/step-00000005/optimizer.safetensors", b"cut")
    run = train("second", mirror=mirror)
    assert (run.result["resumed_from"], codes(run.warnings)["damaged-checkpoint"]) == (4, 1)


def test_records_that_were_cut_off_at_the_mirror_are_no_obstacle():
    stop(5, "first", "mirror")
    Path("mirror/run.json").write_text("{")
    assert train("second", mirror="mirror").result["resumed_from"] == 5


def test_the_mirror_keeps_what_only_it_has_and_never_goes_back():
    everything = {"mirror": "mirror", "set": {"checkpoints.keep_latest": "all"}}
    train("first", steps=4, **everything)
    longer = train("second", **everything)
    train("first", steps=4, **everything)
    assert [int(name[5:]) for name in sorted(os.listdir("mirror/checkpoints"))] == [2, 4, 6, 8, 9]
    assert weights_of("mirror") == weights_of(longer)


def test_a_mirror_of_something_else_is_left_alone(tmp_path):
    stop(3, "first", "mirror")
    with pytest.raises(seqtune.UserError, match="holds a run with other settings"):
        train("second", mirror="mirror", seed=1)
    with pytest.raises(seqtune.UserError, match="holds files that are no run"):
        train("second", mirror=str(tmp_path))
    with pytest.raises(seqtune.UserError, match="cannot use the mirror"):
        train("second", mirror="nothing://at/all")


def test_a_mirror_that_fails_midway_does_not_stop_training_and_catches_up_later(monkeypatch):
    push_origin = Mirror.push_origin

    def then_break(self, folder):
        push_origin(self, folder)
        Path("mirror/checkpoints").touch()

    with monkeypatch.context() as patch:
        patch.setattr(Mirror, "push_origin", then_break)
        assert "mirror-failed" in codes(train("run", mirror="mirror").warnings)
    Path("mirror/checkpoints").unlink()
    train("run", mirror="mirror")
    assert weights_of("mirror") == weights_of("run")
