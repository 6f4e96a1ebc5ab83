"""Finding a process's place under each launcher."""

import os
import pty
import socket
import sys
from pathlib import Path

import pytest
from helpers import mpirun, needs_mpi, run
from launchers import SBATCH, mpich, open_mpi, srun

from placesvgg_caffe import InputError
from placesvgg_caffe.runtime.launchers import Address, find_place

ALONE = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}
TORCHRUN = {
    **{"RANK": 5, "WORLD_SIZE": 8, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 4},
    **{"MASTER_ADDR": "nodea", "MASTER_PORT": 29400},
    **{"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_USE_AGENT_STORE": True},
}
PMI2 = {"PMI_FD": 13, "PMI_JOBID": "3.0", "PMI_RANK": 1, "PMI_SIZE": 3}


@pytest.fixture
def place(monkeypatch):
    def find(variables):
        with monkeypatch.context() as scope:
            for name, value in variables.items():
                scope.setenv(name, str(value))
            return find_place()

    return find


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        pytest.param(SBATCH, (0, 1, 0), id="sbatch script"),
        pytest.param(srun(1, 3, 1, "2,1") | PMI2, (1, 3, 1), id="srun --mpi=pmi2"),
        pytest.param(srun(5, 8, 1, "4(x2)"), (5, 8, 1), id="srun on two machines"),
        pytest.param(srun(1, 2, 0, "1(x2)") | mpich(6, 8, 2, 4), (6, 8, 2), id="MPICH in sbatch"),
        pytest.param(srun(1, 2, 0, "1(x2)") | TORCHRUN, (5, 8, 1), id="torchrun under srun"),
        pytest.param(open_mpi(1, 2, 0, 1) | TORCHRUN, (5, 8, 1), id="torchrun under mpirun"),
        pytest.param(ALONE | open_mpi(1, 2, 1, 2), (1, 2, 1), id="inherited RANK, mpirun"),
        pytest.param(ALONE | srun(1, 2, 1, "2"), (1, 2, 1), id="inherited RANK, srun"),
        pytest.param(
            dict.fromkeys(ALONE, "") | open_mpi(1, 2, 1, 2), (1, 2, 1), id="empty, mpirun"
        ),
        pytest.param({"RANK": -1, "WORLD_SIZE": 1}, (0, 1, 0), id="minus one"),
        pytest.param(dict.fromkeys([*TORCHRUN, *PMI2], " "), (0, 1, 0), id="empty"),
        pytest.param(ALONE | {"RANK": 1, "WORLD_SIZE": 2}, (1, 2, 1), id="by hand"),
        pytest.param(srun(0, 1, 0, "1") | ALONE | {"WORLD_SIZE": 2}, (0, 2, 0), id="in one task"),
    ],
)
def test_rank_size_and_gpu(place, variables, expected):
    found = place(variables)
    assert (found.rank, found.size, found.local_rank) == expected


def test_mpirun_in_sbatch_has_one_meeting_place_though_only_remote_ranks_are_in_a_step(place):
    first = place(SBATCH | open_mpi(0, 2, 0, 1))
    remote = place(srun(0, 1, 0, "1") | open_mpi(1, 2, 0, 1))
    assert first.meeting == remote.meeting and first.meeting.parent == Path.cwd()


def test_an_address_is_used_only_where_it_is_of_use(place):
    across, master = open_mpi(1, 2, 0, 1), {"MASTER_ADDR": "nodea"}
    assert place(across | master).meeting == Address("nodea", 29500, is_served=False)
    assert isinstance(place(across | ALONE).meeting, Path)
    assert place(open_mpi(1, 2, 1, 2) | ALONE).meeting == Address("127.0.0.1", 29500, False)


def test_mpich_jobs_on_one_machine_go_by_their_launcher_even_through_a_script():
    script = "from placesvgg_caffe.runtime.launchers import *; print(find_place().meeting)"
    ours, theirs = socket.socketpair()
    with ours, theirs:
        variables = SBATCH | mpich(1, 2, 1, 2) | {"PMI_FD": str(theirs.fileno())}
        options = {"env": os.environ | variables, "pass_fds": [theirs.fileno()]}
        meeting = run("/bin/sh", "-c", '"$@"; true', "", sys.executable, "-c", script, **options)
    assert meeting.endswith(f"-{os.getpid()}\n")


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"RANK": "x", "WORLD_SIZE": 2}, "RANK is 'x'"),
        ({"RANK": 2, "WORLD_SIZE": 2}, "WORLD_SIZE is only 2"),
        ({"RANK": 1, "WORLD_SIZE": 2}, "set MASTER_ADDR"),
        (ALONE | {"WORLD_SIZE": 2, "MASTER_PORT": 99999}, "not a port"),
        (SBATCH | mpich(1, 2, 0, 1), "set MASTER_ADDR"),
    ],
)
def test_what_is_wrong_is_named(place, variables, cause):
    with pytest.raises(InputError, match=cause):
        place(variables)


def test_the_shell_of_srun_pty_is_no_rank_but_the_tasks_that_it_starts_are():
    variables = srun(0, 2, 0, "2") | {"SLURM_PTY_PORT": "33411", "SLURM_TASK_PID": "1"}
    script = "from placesvgg_caffe.runtime.launchers import *; print(find_place().size)"
    options = {"env": os.environ | variables, "start_new_session": True}
    assert run(sys.executable, "-c", script, **options) == "2\n"
    outer, inner = pty.openpty()
    # A session's leader gets the first terminal that it opens.
    in_terminal = f"open({os.ttyname(inner)!r}); {script}"
    assert run(sys.executable, "-c", in_terminal, **options) == "1\n"
    os.close(outer), os.close(inner)


@needs_mpi
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is only one core")
@pytest.mark.parametrize("is_told", [False, True])
def test_a_rank_is_freed_from_the_one_core_of_mpiruns_default(is_told):
    script = """import os, placesvgg_caffe.cli as cli
cli.main(["generate", "--depth", "11"])
print(len(os.sched_getaffinity(0)) == len(os.sched_getaffinity(os.getppid())))"""
    binding = ["--bind-to", "hwthread"] if is_told else []
    said = run(*mpirun(1), *binding, sys.executable, "-c", script)
    assert said.endswith(f"{not is_told}\n")
