"""Ranks finding each other: after a killed job, on loopback alone, and across two hosts."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    PROGRAM,
    mpirun,
    needs_mpi,
    run,
    saved_states,
    snapshot,
    start,
    wait_for,
    write_solver,
)
from launchers import SBATCH, open_mpi, srun

from placesvgg_caffe.runtime import meeting

CPU = ("--precision", "fp32", "--gpu", "none")
TWO = {"random_seed": 1, "device_id": [0, 1]}


def train(name, **settings):
    return [*PROGRAM, "train", "--solver", write_solver(name, **TWO, **settings), *CPU]


def assert_trained_as_one(cli, ranks, name, last=12):
    logs = [rank.communicate(timeout=200)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0], logs
    cli(*train("one", max_iter=last)[len(PROGRAM) :])
    found, expected = (snapshot(f"{stem}_iter_{last}") for stem in (name, "one"))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_requeued_job_meets_again_and_goes_on_from_the_latest_snapshot(cli, workshop, tmp_path):
    def launch(last):
        command = [*train("job", max_iter=last), "--snapshot", "latest"]
        shared = os.environ | {"TMPDIR": str(tmp_path)}
        return [start(*command, env=shared | srun(rank, 2, rank, "2")) for rank in (1, 0)]

    ranks = launch(10**6)
    wait_for(ranks[1], "Iteration 9, lr")
    for rank in ranks:
        rank.kill()
    for rank in ranks:
        rank.communicate()
    assert list(tmp_path.glob(".placesvgg-*.store"))
    reached = int(saved_states("job")[0].stem.rpartition("_")[2])
    assert_trained_as_one(cli, launch(reached + 5), "job", reached + 5)
    assert f"Resuming from job_iter_{reached}." in Path("job.log").read_text()
    assert not list(tmp_path.glob(".placesvgg-*"))


@needs_mpi
@pytest.mark.parametrize("values", [("0", "1"), ("", "")], ids=["inherited", "empty"])
def test_mpirun_trains_one_net_whatever_rank_it_inherits(workshop, values):
    inherited = dict(zip(("RANK", "WORLD_SIZE"), values))
    log = run(*mpirun(2), *train("job"), env=os.environ | inherited)
    assert log.count("Optimization Done.") == 1 and "processes: 2" in log


def test_a_rank_that_waits_says_why(cli, workshop, monkeypatch, tmp_path):
    monkeypatch.setattr(meeting, "PATIENCE", 0.3)
    monkeypatch.setattr(meeting, "_REMARK", 0.1)
    for name, value in srun(0, 4, 0, "2(x2)").items():
        monkeypatch.setenv(name, value)
    said = cli("train", "--solver", "solver.prototxt", status=1)
    assert "Waiting for the other ranks. By srun, this is rank 0 of 4" in said
    assert "did not meet" in said and not list(tmp_path.glob(".placesvgg-*"))


def listening(pid):
    """The addresses that a process listens on, in the kernel's notation."""
    own = {
        str(path.resolve()).rpartition("[")[2][:-1] for path in Path(f"/proc/{pid}/fd").iterdir()
    }
    tables = [path for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and row[9] in own}


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="finds sockets through /proc")
def test_a_job_on_one_machine_listens_on_loopback_only(workshop):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    job = os.environ | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    command = train("job", max_iter=10**6, snapshot=0, display=0, test_iter=None)
    ranks = [start(*command, env=job | {"RANK": rank}) for rank in "01"]
    wait_for(ranks[0], "Solving")
    found = [listening(rank.pid) for rank in ranks]
    for rank in ranks:
        rank.kill()
        rank.communicate()
    assert found == [{"0100007F"}] * 2


@pytest.fixture
def two_hosts(tmp_path):
    """For each, how to run a command on it. As on Debian, its own name leads to 127.0.1.1."""
    spaces = [f"placesvgg{os.getpid()}{side}" for side in "ab"]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", spaces[0]]).returncode:
        pytest.skip("network namespaces need iproute2 and root")
    try:
        run("ip", "netns", "add", spaces[1])
        run(*f"ip link add link0 netns {spaces[0]} type veth peer link0 netns {spaces[1]}".split())
        prefixes = []
        for own, other, space in zip((1, 2), (2, 1), spaces):
            run("ip", "-n", space, "address", "add", f"192.0.2.{own}/24", "dev", "link0")
            for link in ("lo", "link0"):
                run("ip", "-n", space, "link", "set", link, "up")
            hosts = tmp_path / f"hosts{own}"
            hosts.write_text(f"127.0.1.1 node{own}\n192.0.2.{other} node{other}\n")
            script = f'hostname node{own} && mount --bind {hosts} /etc/hosts && exec "$@"'
            prefixes.append(
                ["ip", "netns", "exec", space, "unshare", "-um", "sh", "-c", script, ""]
            )
        yield prefixes
    finally:
        for space in spaces:
            subprocess.run(["ip", "netns", "delete", space])


ACROSS = {
    "MASTER_ADDR": [{"RANK": rank, "WORLD_SIZE": "2", "MASTER_ADDR": "node1"} for rank in "01"],
    "mpirun in sbatch": [SBATCH | open_mpi(0, 2, 0, 1), srun(0, 1, 0, "1") | open_mpi(1, 2, 0, 1)],
}


@pytest.mark.parametrize("launcher", ACROSS)
def test_two_hosts_train_together(cli, workshop, two_hosts, launcher):
    command = train("job")
    ranks = [
        start(*on_host, *command, env=os.environ | variables)
        for on_host, variables in zip(two_hosts, ACROSS[launcher])
    ]
    assert_trained_as_one(cli, ranks, "job")
