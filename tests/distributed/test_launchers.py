import pytest

from devtools.forked import free_port
from mmcompat import UserError
from mmcompat.distributed.launchers import torch_environment
from tests.support import passes, scores, tiny, tool


def slurm(rank):
    return dict(SLURM_PROCID=str(rank), SLURM_LOCALID=str(rank), SLURM_NTASKS="2", SLURM_NNODES="1", SLURM_JOB_ID="7")


def mpi(rank):
    values = dict(RANK=rank, LOCAL_RANK=rank, SIZE=2, LOCAL_SIZE=2)
    return {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in values.items()}


@pytest.mark.parametrize("launcher", [slurm, mpi])
def test_trains_and_evaluates(launcher, shapes, tmp_path):
    config, port = tiny(shapes).write(tmp_path / "config.py"), str(free_port())
    environments = [dict(launcher(rank), MASTER_PORT=port) for rank in range(2)]
    assert scores(
        passes(tool("train", config, "--work-dir", tmp_path, launcher=launcher.__name__, environments=environments))
    )


def test_slurm_ranks_derive_one_port_and_other_jobs_another():
    jobs = [slurm(0), slurm(1), dict(slurm(0), SLURM_JOB_ID="8")]
    first, second, other = (torch_environment("slurm", env)["MASTER_PORT"] for env in jobs)
    assert first == second != other


@pytest.mark.parametrize(
    "launcher, env, words",
    [
        ("pytorch", {}, "torchrun"),
        ("slurm", {}, "srun"),
        ("mpi", dict(mpi(0), OMPI_COMM_WORLD_SIZE="4"), "MASTER_ADDR"),
    ],
)
def test_a_missing_variable_is_explained(launcher, env, words):
    with pytest.raises(UserError, match=words):
        torch_environment(launcher, env)
