"""The node agent's logic: what a node offers, and how its GPUs get into containers.

Where to start:

- A claim is prepared in `dra/prepare.py`, which serves NodePrepareResources. A pod of the device-plugin API
  gets its GPUs in `device_plugin/allocate.py`.
- An Xid withdraws a GPU in `health/monitor.py`, by the rules of `health/xids.py`. The monitor calls
  `DeviceDiscovery.withdraw`, and `advertisement.py` then takes the GPU off offer in both APIs.
- Sharing modes are named in `core/model/config.py`, and each kind of device has a handler in
  `device_config/device_kinds.py`. docs/development/contributing.md has the steps for adding either.

The GPUs (`discovery.py`, `inventory.py`) and the effective config (`config_manager.py`) decide the
allocatable devices (`advertisement.py`). `prepared_claims.py` has the checkpoints of who holds them.
"""
