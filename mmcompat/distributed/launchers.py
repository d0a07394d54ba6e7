"""Slurm's and MPI's environment, translated into torch's."""

from __future__ import annotations

import shutil
import subprocess
from typing import Mapping

from mmcompat.distributed.network import LOOPBACK
from mmcompat.errors import UserError

_DEFAULT_PORT = 29500
# Rank, world size, local rank and local size: Open MPI, then MPICH and Intel MPI.
_MPI_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)


def torch_environment(launcher: str, env: Mapping[str, str], port: int | None = None) -> dict[str, str]:
    """The variables that `init_process_group` and mmdet read, for a process started by this launcher."""
    if launcher == "pytorch":
        _require(env, launcher, "torchrun", "RANK", "WORLD_SIZE")
        return {}
    if launcher == "slurm":
        _require(env, launcher, "srun", "SLURM_PROCID", "SLURM_NTASKS")
        rank, size, local_rank = env["SLURM_PROCID"], env["SLURM_NTASKS"], env.get("SLURM_LOCALID", "0")
        address = env.get("MASTER_ADDR") or _first_slurm_host(env)
        # Every rank derives the same port, and jobs that share a node derive different ones.
        default_port = 20000 + (int(env.get("SLURM_JOB_ID", 0)) * 7 + int(env.get("SLURM_STEP_ID", 0))) % 10000
    elif launcher == "mpi":
        names = next((names for names in _MPI_VARIABLES if names[0] in env), _MPI_VARIABLES[0])
        _require(env, launcher, "mpirun", *names[:3])
        rank, size, local_rank = (env[name] for name in names[:3])
        address = env.get("MASTER_ADDR") or (LOOPBACK if env.get(names[3]) == size else "")
        default_port = _DEFAULT_PORT
    else:
        raise UserError(f"There is no launcher {launcher!r}. Choose pytorch, slurm or mpi.")
    if not address:
        raise UserError("The ranks cannot find each other. Set MASTER_ADDR to the host of rank 0, on every node.")
    chosen_port = str(port or env.get("MASTER_PORT", default_port))
    return dict(RANK=rank, WORLD_SIZE=size, LOCAL_RANK=local_rank, MASTER_ADDR=address, MASTER_PORT=chosen_port)


def _require(env: Mapping[str, str], launcher: str, program: str, *names: str) -> None:
    for name in names:
        if name not in env:
            raise UserError(
                f"--launcher {launcher} needs {name}, which is not set. "
                f"Start the job with {program}, or leave --launcher out to use one process."
            )


def _first_slurm_host(env: Mapping[str, str]) -> str:
    if env.get("SLURM_STEP_NUM_NODES", env.get("SLURM_NNODES")) == "1":
        return LOOPBACK
    if not shutil.which("scontrol"):
        return ""
    nodes = env.get("SLURM_STEP_NODELIST") or env.get("SLURM_NODELIST", "")
    listed = subprocess.run(["scontrol", "show", "hostname", nodes], capture_output=True, text=True, check=False)
    return listed.stdout.partition("\n")[0]
