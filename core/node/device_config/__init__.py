"""Configures devices for their holders, under either API.

`plan.py` decides what a claim needs, and `configurator.py` does it and undoes it. `device_kinds.py` has what
differs between a whole GPU and a MIG device.
"""
