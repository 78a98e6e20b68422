#!/usr/bin/env bash
# Starts Ray on a Slurm allocation, and runs raydal there with this script's arguments:
#   sbatch deploy/slurm.sh certify mnist --preset paper --out mnist
# Submit it from an environment that has raydal. A requeued job goes on from its run folder.
#SBATCH --job-name=raydal
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

# Other users of the nodes cannot join without this token.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# This script runs on the first node, which becomes the head.
head=${SLURMD_NODENAME:?run this with sbatch}
port=$((20000 + SLURM_JOB_ID % 10000))
gpus=${SLURM_GPUS_ON_NODE:-0}
# Since Slurm 22.05, srun does not always inherit the job's CPUs for each task.
srun=(srun --cpus-per-task="$SLURM_CPUS_PER_TASK")
# Another job may share a node, so each of Ray's fixed ports is this job's own or any free one.
start=(ray start --block --num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "$gpus"
    --min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0)

"${srun[@]}" --nodes=1 --ntasks=1 --nodelist="$head" "${start[@]}" --head --port "$port" \
    --ray-client-server-port $((port - 10000)) --include-dashboard=false \
    --temp-dir "/tmp/ray-$SLURM_JOB_ID" &
for _ in {1..60}; do
    ray health-check --address "$head:$port" 2>/dev/null && break
    sleep 2
done
others=$((SLURM_JOB_NUM_NODES - 1))
if ((others)); then
    "${srun[@]}" --nodes="$others" --ntasks="$others" --exclude="$head" "${start[@]}" --address "$head:$port" &
fi

# A worker for each GPU, or without GPUs for each CPU.
workers=$((SLURM_JOB_NUM_NODES * (gpus ? gpus : SLURM_CPUS_PER_TASK)))
device=()
if ((gpus)) && [[ " $*" != *" --device"* ]]; then
    device=(--device cuda)
fi
# Nodes that are still starting join in mid-run. Slurm ends Ray with this script.
raydal "$@" --address "$head:$port" --wait --workers "$workers" "${device[@]}"
