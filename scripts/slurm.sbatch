#!/usr/bin/env bash
# sbatch --nodes 4 --cpus-per-task 64 scripts/slurm.sbatch CONFIG RANKS_A_NODE [flags of mmdet's train.py]
# Add --auto-resume (mmdet 2.x) or --resume (3.x), so that a requeued job goes on where it stopped.
#SBATCH --job-name=mmcompat
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the time limit, the ranks save and leave.
#SBATCH --signal=TERM@300
set -euo pipefail

config=$1 ranks=$2
shift 2
master=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}

# When Slurm signals this script as well, it must outlive the ranks' save.
trap : TERM
# shellcheck disable=SC2016  # SLURM_NODEID is each node's own
srun bash -c 'exec mmcompat train "$@" --node-rank "$SLURM_NODEID"' - \
  "$config" --nproc "$ranks" --max-restarts 3 \
  --nnodes "$SLURM_JOB_NUM_NODES" --master-addr "$master" --master-port $((20000 + SLURM_JOB_ID % 10000)) "$@"
