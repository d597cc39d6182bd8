"""Simulates a cluster in memory: an API server, and just enough of the controllers, scheduler and kubelet."""
