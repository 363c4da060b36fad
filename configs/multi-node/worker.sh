#!/usr/bin/env bash
# Run on each node. It starts a worker for each GPU, or CPU workers if there is none; further flags go to Dask.
set -euo pipefail
source "$(dirname "$0")/common.sh"

until [[ -s $state/scheduler.json ]]; do sleep 1; done
flags=("${dask_flags[@]}" --no-dashboard --dashboard-address 127.0.0.1:0 --death-timeout 120)
flags+=(--preload shardpress.service.web.off) # a worker's web server would ask for no token
if [[ -n ${CUDA_VISIBLE_DEVICES-0} ]] && nvidia-smi -L &>/dev/null; then
  exec dask cuda worker "${flags[@]}" "$@"
fi
exec dask worker "${flags[@]}" --nthreads 2 --nworkers $((($(nproc) + 1) / 2)) "$@"
