#!/usr/bin/env bash
# Run on one node. It listens on every interface unless you pass --interface or --host; further flags go to Dask.
set -euo pipefail
source "$(dirname "$0")/common.sh"

umask 077
mkdir -p "$state"
exec 9>>"$state/lock"
flock --nonblock 9 || { echo "a service is already running from $state" >&2; exit 1; }
if [[ ! -e $key ]]; then
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 -subj /CN=shardpress \
    -keyout "$key" -out "$key"
fi
rm -f "$state/scheduler.json" # after a crash
# The preload keeps the jobs on disk and asks for the dashboard's token. Until it does, every request is refused.
export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES="['shardpress.service.web.closed']"
exec dask scheduler "${dask_flags[@]}" --preload shardpress.service.resident --dashboard-address 127.0.0.1:8787 "$@"
