#!/usr/bin/env bash
#SBATCH --job-name=shardpress
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=64
#SBATCH --time=01:00:00
#
# From the repository's root, with shardpress on the PATH:
#   sbatch configs/slurm.sbatch /project/data -o /project/data.sp
# The arguments are those of `shardpress compress`. If time runs out, submit it again: it resumes.
set -euo pipefail
scripts=$SLURM_SUBMIT_DIR/configs/multi-node

# A key for this allocation alone, in a folder that every node sees.
DASK_SHARDPRESS__STATE_DIRECTORY=$(mktemp -d "$SLURM_SUBMIT_DIR/.shardpress-XXXXXX")
export DASK_SHARDPRESS__STATE_DIRECTORY
scheduler_file=$DASK_SHARDPRESS__STATE_DIRECTORY/scheduler.json
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$DASK_SHARDPRESS__STATE_DIRECTORY"' EXIT

"$scripts/scheduler.sh" --port 0 --host "${SCHEDULER_HOST:-$(hostname)}" &
scheduler=$!
until [[ -s $scheduler_file ]]; do
  kill -0 $scheduler
  sleep 1
done
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" "$scripts/worker.sh" &
shardpress compress "$@" --scheduler-file "$scheduler_file" &
job=$!

wait -n || true
if kill -0 $job 2>/dev/null; then
  echo "the scheduler or the workers ended before the job" >&2
  exit 1
fi
wait $job
