# shardpress serve --config configs/cpu.yaml
shardpress:
  device: cpu
  threads-per-worker: 2  # and as many workers as the cores allow
  memory-limit: 4GiB     # for each worker
