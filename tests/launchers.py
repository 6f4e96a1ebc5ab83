"""The variables that each launcher gives a process: Slurm 22.05, Open MPI 4.1 and MPICH 4.0."""

SBATCH = {"SLURM_JOB_ID": "4", "SLURM_NTASKS": "2", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}


def srun(rank, size, local_rank, per_node):
    step = {"STEP_ID": 0, "STEP_NUM_TASKS": size, "STEP_TASKS_PER_NODE": per_node}
    task = {"NTASKS": size, "PROCID": rank, "LOCALID": local_rank}
    return SBATCH | {f"SLURM_{name}": str(value) for name, value in (step | task).items()}


def open_mpi(rank, size, local_rank, local_size):
    place = {"RANK": rank, "SIZE": size, "LOCAL_RANK": local_rank, "LOCAL_SIZE": local_size}
    job = {"PMIX_NAMESPACE": "942669825", "OMPI_MCA_orte_precondition_transports": "ca8a-8e67"}
    return job | {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in place.items()}


def mpich(rank, size, local_rank, local_size):
    names = ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")
    return dict(zip(names, map(str, (rank, size, local_rank, local_size))))
