"""Reads the cluster for the commands that inspect it: `status`, `doctor`, `explain` and `simulate`."""
