import pytest

from mmcompat.distributed.cores import Allowance, cgroup_memory, cgroup_quotas, part_of, share, slurm_caps
from mmcompat.distributed.threads import threads_beside_workers
from tests.support import once, passes, torchrun


def allowance(cores, host="a", **caps):
    return Allowance(host, frozenset(map(str, cores)), caps)


@pytest.mark.parametrize(
    "ranks, expected",
    [
        ([allowance(range(64))] * 4, 16),
        ([allowance(range(16)), allowance(range(16, 32))], 16),
        ([allowance(range(32))] * 2 + [allowance(range(32, 64))] * 2, 16),
        ([allowance(range(8)), allowance(range(8), host="b")], 8),
        ([allowance(range(64), job=9.5)] * 3, 3),
        ([allowance(range(64), task0=4), allowance(range(64), task1=4)], 4),
        ([allowance(range(2))] * 5, 1),
    ],
)
def test_share(ranks, expected):
    assert share(ranks[0], ranks) == expected


def test_workers_leave_most_cores_to_compute():
    assert [threads_beside_workers(*case) for case in [(1, 2), (2, 2), (16, 2), (16, 16)]] == [1, 2, 14, 12]


def test_quotas_of_both_cgroup_versions_and_of_parents(tmp_path):
    files = {"job/cpu.max": "250000 100000", "job/task/cpu.max": "max 100000"}
    files.update({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"})
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_quotas(tmp_path, "0::/job/task").values()) == [2.5]
    assert list(cgroup_quotas(tmp_path, "4:memory:/job\n3:cpu,cpuacct:/docker/1f").values()) == [4]


@once
@pytest.mark.parametrize("env, threads", [({}, 8), ({"OMP_NUM_THREADS": 1}, 1)])
def test_torchruns_default_gives_way_and_a_users_count_stands(tmp_path, monkeypatch, env, threads):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "rank.py").write_text(
        "import torch\nfrom mmcompat.distributed import cores, threads\n"
        "cores.own_allowance = lambda: cores.Allowance('large node', frozenset(map(str, range(16))))\n"
        f"threads.allot()\nassert torch.get_num_threads() == {threads}\n"
    )
    passes(torchrun(tmp_path / "rank.py", env=env))


def test_memory_limits_of_both_versions_and_of_parents(tmp_path):
    files = {"job/memory.max": "300", "job/task/memory.max": "max", "memory/job/memory.limit_in_bytes": "200"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [cgroup_memory(tmp_path, line) for line in ("0::/job/task", "4:memory:/job/task")] == [[300], [200]]


@pytest.mark.parametrize(
    "launcher, ranks, expected",
    [
        (lambda rank: dict(SLURM_STEP_ID="0", SLURM_PROCID=str(rank)), 8, 4),
        (lambda rank: dict(SLURM_STEP_ID="0", SLURM_PROCID="0"), 2, 2),  # torchrun as one task
        (lambda rank: dict(SLURM_PROCID="0"), 4, 8),  # torchrun in the batch script
        (lambda rank: dict(SLURM_PROCID="0", OMPI_COMM_WORLD_RANK=str(rank)), 8, 4),
        (lambda rank: dict(SLURM_STEP_ID="0", SLURM_TASKS_PER_NODE="", PMI_RANK=str(rank)), 8, 4),
    ],
)
def test_slurms_eight_tasks_of_four_cores(launcher, ranks, expected):
    job = dict(SLURM_CPUS_PER_TASK="4", SLURM_TASKS_PER_NODE="8(x2)", SLURM_CPUS_ON_NODE="32")
    everyone = [allowance(range(64), **slurm_caps({**job, **launcher(rank)})) for rank in range(ranks)]
    assert share(everyone[0], everyone) == expected


def test_a_rank_gets_whole_cores_of_one_numa_node():
    own = Allowance("a", frozenset(f"{core},{core + 8}" for core in range(8)))
    parts = [part_of(own, place, 4, lambda cpu: cpu % 2) for place in range(4)]
    assert parts == [{0, 2, 8, 10}, {4, 6, 12, 14}, {1, 3, 9, 11}, {5, 7, 13, 15}]
