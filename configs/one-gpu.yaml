# shardpress serve --config configs/one-gpu.yaml
shardpress:
  device: gpu  # fail rather than fall back to the CPU
  workers: 1   # on the first visible GPU
