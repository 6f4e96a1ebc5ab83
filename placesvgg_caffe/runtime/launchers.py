"""This process's place in a job of several, from the variables that its launcher sets."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .errors import InputError

MEETING = "PLACESVGG_MEETING"

Environment = Mapping[str, str]


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    is_served: bool  # whether the launcher listens there itself, as torchrun does


@dataclass(frozen=True)
class Place:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    meeting: Path | Address | None = None  # where the ranks find each other
    launcher: str = ""  # as users know it

    @property
    def is_one_machine(self) -> bool:
        return self.local_size == self.size


@dataclass(frozen=True)
class Launcher:
    """The names of its variables."""

    title: str
    rank: str
    size: str
    local_rank: str = ""
    local_size: str = ""
    job: tuple[str, ...] = ()  # together they name the job, alike on all of its machines
    shares_step: bool = False  # with other jobs, unless Slurm started it on several machines
    started_us: Callable[[Environment], bool] = lambda env: True

    @property
    def needs_address(self) -> bool:
        return self.rank == "RANK"


def _is_srun_task(env: Environment) -> bool:
    """The shell of `srun --pty` has a task's variables, and hands them to whatever is typed in it.
    The tasks of a further srun from that shell differ only in having no terminal."""
    if env["SLURM_STEP_NUM_TASKS"] == "1":  # which leaves room for another launcher inside it
        return False
    is_the_task = env.get("SLURM_TASK_PID") == str(os.getpid())
    return is_the_task or "SLURM_PTY_PORT" not in env or not _has_terminal()


def _has_terminal() -> bool:
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY))
    except OSError:
        return False
    return True


_PLAIN = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_SLURM_STEP = ("SLURM_JOB_ID", "SLURM_STEP_ID")
OWN = Launcher("placesvgg", "PLACESVGG_RANK", "PLACESVGG_SIZE", "PLACESVGG_RANK", "PLACESVGG_SIZE")
OPEN_MPI = Launcher(
    "mpirun",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    # Not Slurm's step, which only the ranks on the other machines are in.
    job=("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"),
)
# One launcher may run inside another, whose variables it passes on, so the inner ones come first.
_LAUNCHERS = (
    OWN,
    Launcher("torchrun", *_PLAIN, started_us=lambda env: "TORCHELASTIC_RUN_ID" in env),
    OPEN_MPI,
    Launcher(
        "mpiexec",
        "PMI_RANK",
        "PMI_SIZE",
        "MPI_LOCALRANKID",
        "MPI_LOCALNRANKS",
        job=_SLURM_STEP,
        shares_step=True,
        started_us=lambda env: "MPI_LOCALRANKID" in env,
    ),
    # An sbatch script has SLURM_PROCID too, but no step.
    Launcher(
        "srun",
        "SLURM_PROCID",
        "SLURM_STEP_NUM_TASKS",
        "SLURM_LOCALID",
        "SLURM_STEP_TASKS_PER_NODE",
        job=_SLURM_STEP,
        started_us=_is_srun_task,
    ),
    Launcher(
        "PMI_SIZE",
        "PMI_RANK",
        "PMI_SIZE",
        job=("PMI_JOBID",),
        started_us=lambda env: "SLURM_STEP_NUM_TASKS" not in env,
    ),
    Launcher("WORLD_SIZE", *_PLAIN),
)


def find_place() -> Place:
    # Some programs write -1 for "not distributed".
    values = {name: value.strip() for name, value in os.environ.items()}
    env = {name: value for name, value in values.items() if value not in ("", "-1")}
    for launcher in _LAUNCHERS:
        if launcher.rank in env and launcher.size in env and launcher.started_us(env):
            return _place_under(launcher, env)
    return Place()


def _number(env: Environment, name: str, default: int = 0) -> int:
    if name not in env:
        return default
    found = re.fullmatch(r"([0-9]+)([(,].*)?", env[name])  # Slurm writes "4(x2),3"
    if not found:
        raise InputError(f"{name} is '{env[name]}', which is not a whole number")
    return int(found[1])


def _place_under(launcher: Launcher, env: Environment) -> Place:
    rank, size = _number(env, launcher.rank), _number(env, launcher.size)
    if rank >= size:
        raise InputError(f"{launcher.rank} is {rank}, but {launcher.size} is only {size}")
    if size == 1:
        return Place(launcher=launcher.title)
    # Ranks that meet on loopback are on one machine, whether or not that is stated.
    is_loopback = launcher.needs_address and _is_loopback(env.get("MASTER_ADDR", ""))
    local_size = size if is_loopback else _number(env, launcher.local_size, 1)
    local_rank = _number(env, launcher.local_rank, rank)
    meeting = _meeting(launcher, env, is_one_machine=local_size == size)
    return Place(rank, size, local_rank, local_size, meeting, launcher.title)


def _is_loopback(host: str) -> bool:
    """A machine's own name does not count: Debian resolves it to loopback on that machine only."""
    return bool(re.fullmatch(r"127(\.[0-9]+){3}|::1|localhost", host))


def _meeting(launcher: Launcher, env: Environment, is_one_machine: bool) -> Path | Address:
    import tempfile  # only a job of several pays for it

    if launcher is OWN:
        return Path(env[MEETING])
    host = env.get("MASTER_ADDR")
    if host and (is_one_machine or not _is_loopback(host)):
        port = _number(env, "MASTER_PORT", 29500)
        if not 0 < port < 65536:
            raise InputError(f"MASTER_PORT is {port}, which is not a port")
        is_served = launcher.needs_address and env.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        return Address(host, port, is_served)
    job = "-".join(env[name] for name in launcher.job if name in env)
    if is_one_machine and (launcher.shares_step or not job):
        job = str(_launcher_process(env))
    elif not job or (launcher.shares_step and "SLURM_STEP_ID" not in env):
        raise InputError("set MASTER_ADDR to the address of rank 0's machine")
    # Ranks on several machines read the same prototxts, so they share the working directory.
    folder = Path(tempfile.gettempdir()) if is_one_machine else Path.cwd()
    return folder / re.sub(r"[^\w.]", "-", f".placesvgg-{os.getuid()}-{job}")


def _launcher_process(env: Environment) -> int:
    """A script may stand between it and us, but it made the socket that PMI_FD names."""
    import socket
    import struct

    with suppress(KeyError, ValueError, OSError, AttributeError):
        with socket.fromfd(int(env["PMI_FD"]), socket.AF_UNIX, socket.SOCK_STREAM) as link:
            credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return struct.unpack("3i", credentials)[0]
    return os.getppid()
