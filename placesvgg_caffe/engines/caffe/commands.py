"""The command lines that each Caffe needs."""

from collections.abc import Sequence

from ...formats.schema import choice
from ...net.solver import SolverFile
from ...runtime.errors import InputError
from ...runtime.launchers import find_place
from ..options import Compute
from ..tasks import Measurement, Training
from .install import Caffe

Words = list[str]


def require_devices(caffe: Caffe, count: int, gpus: Sequence[int], listed: Sequence[int]) -> None:
    """Fail unless it can train one net on `count` devices. `listed` are the solver's."""
    is_fork = caffe.dialect.lists_devices
    if count > 1 and not caffe.joins_devices:
        if is_fork:
            fault = f"would train {count} separate nets under mpirun. Build it with -DUSE_MPI=ON"
        else:
            fault = f"cannot train on {count} GPUs. Build it with USE_NCCL"
        raise InputError(f"{caffe} {fault}, or use one device (--gpus 1 when generating the files)")
    if is_fork and count > 1 and gpus and list(gpus) != list(listed):
        raise InputError(
            "the fork takes its GPUs from the solver's device_id, not from --gpu. "
            "Choose others with CUDA_VISIBLE_DEVICES"
        )


def must_be_told_cpu(caffe: Caffe, solver: SolverFile, options: Compute) -> bool:
    """Whether the solver asks for a GPU that is unwanted or absent."""
    # BVLC's program takes the CPU by default.
    is_stated = solver.spec.HasField("solver_mode") or caffe.dialect.lists_devices
    if not is_stated or choice(solver.spec, "solver_mode") == "CPU" or options.names_gpus:
        return False
    return options.wants_cpu or not (options.only_plans or caffe.gpus)


def launcher(
    caffe: Caffe, solver: SolverFile, gpus: Sequence[int], options: Compute
) -> tuple[Words, Words]:
    """What goes before `caffe train`, and its flags for the devices."""
    if find_place().size > 1:
        raise InputError("--engine caffe starts mpirun itself, so run it as a single process")
    plan = _for_the_fork if caffe.dialect.lists_devices else _for_bvlc
    return plan(caffe, solver, gpus, options)


def _for_bvlc(
    caffe: Caffe, solver: SolverFile, gpus: Sequence[int], options: Compute
) -> tuple[Words, Words]:
    if options.ranks and options.ranks > max(1, len(gpus)):
        raise InputError(
            f"{caffe} has no MPI: under mpirun it would train {options.ranks} separate nets over "
            "one another's snapshots. It uses several GPUs through --gpu 0,1,..."
        )
    if not options.only_plans:
        require_devices(caffe, len(gpus), gpus, gpus)
    # Without solver_mode the program would take the CPU, whatever the machine has.
    if options.gpus is None and not solver.spec.HasField("solver_mode") and caffe.gpus:
        gpus = [0]
    return [], ["-gpu", ",".join(map(str, gpus))] if gpus else []


def _for_the_fork(
    caffe: Caffe, solver: SolverFile, gpus: Sequence[int], options: Compute
) -> tuple[Words, Words]:
    listed = solver.spec.device_id
    count = options.ranks or max(len(gpus), len(listed), 1)
    if solver.replicas(count) != count:
        raise InputError(
            f"{solver.path} lists {len(listed)} devices; on {count}, Caffe would train "
            f"with a smaller batch. Generate the files with --gpus {count}"
        )
    require_devices(caffe, count, gpus, listed or range(count))
    if count == 1:
        return [], [f"--gpu={gpu}" for gpu in gpus]
    return ["mpirun", "-np", str(count)], []


def training(
    caffe: Caffe, solver: SolverFile, task: Training, gpus: Sequence[int], options: Compute
) -> Words:
    before, devices = launcher(caffe, solver, gpus, options)
    words = [*before, caffe.program, "train", f"--solver={solver.from_base(solver.path)}", *devices]
    if task.snapshot:
        words.append(f"--snapshot={solver.from_base(task.snapshot)}")
    elif task.weights:
        words.append(f"--weights={','.join(str(solver.from_base(path)) for path in task.weights)}")
    return words


def measuring(caffe: Caffe, job: Measurement, gpus: Sequence[int]) -> Words:
    flags = {
        "model": job.model,
        "weights": job.weights,
        "iterations": job.iterations,
        "gpu": str(gpus[0]) if gpus else None,
        "level": job.level,
        "stage": ",".join(job.stages),
        "phase": job.phase if (job.command, job.phase) == ("time", "TEST") else None,
    }
    return [caffe.program, job.command, *(f"--{k}={value}" for k, value in flags.items() if value)]
