# Sourced by the scripts beside it. Every node must see this folder, as it must see the data.
state=${DASK_SHARDPRESS__STATE_DIRECTORY:-${XDG_STATE_HOME:-$HOME/.local/state}/shardpress}
key=$state/tls.pem
dask_flags=(--scheduler-file "$state/scheduler.json" --protocol tls --tls-ca-file "$key" --tls-cert "$key" --tls-key "$key")
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
