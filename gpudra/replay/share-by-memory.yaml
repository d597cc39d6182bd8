# The config of every node in a replay. A claim that names no amount still gets a whole GPU.
version: v1
gpus:
- match: {}
  shareBy: memory
