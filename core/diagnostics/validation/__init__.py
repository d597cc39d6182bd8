"""Finds what an agent would refuse in a config or a claim, without a node or a cluster.

It runs the agent's own rules on sample GPUs. What fails on the known models probably fails everywhere. What
fails on the best conceivable GPUs certainly does, so only that is an error.
"""
