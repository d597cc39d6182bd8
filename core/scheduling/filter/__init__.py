"""Decides which nodes a pod fits on, like the scheduler's Filter phase, and words why the others do not.

Start at `node_filter`. It checks node affinity, taints, resources, pod affinity, topology spread and claims.
It does not check volumes or ports.
"""
