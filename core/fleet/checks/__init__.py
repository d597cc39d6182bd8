"""Each check is a function from a snapshot to a verdict. `core.fleet.doctor` lists them."""
