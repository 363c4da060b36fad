# shardpress serve --config configs/multi-gpu.yaml
shardpress:
  device: gpu
  gpus: [0, 1]  # a worker for each; without this key, for every visible GPU
  port: 8786
  dashboard-address: 127.0.0.1:8787
  jobs:
    history: 100000
distributed:  # Dask's own keys may be here too
  scheduler:
    worker-ttl: 2 minutes  # how long a silent worker keeps its tasks
