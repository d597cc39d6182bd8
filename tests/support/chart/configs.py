"""The chart's tests give this config as a value."""

FOUR_REPLICAS = """\
version: v1
sharing:
  timeSlicing:
    resources:
    - {name: nvidia.com/gpu, replicas: 4}
"""
