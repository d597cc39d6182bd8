"""The cluster as an operator sees it: one snapshot, and what `status` and `doctor` make of it."""
