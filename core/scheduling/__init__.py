"""Models the Kubernetes scheduler: which nodes a pod fits on, which devices it gets, and why not.

`explain`, the in-memory cluster and the controller of immediate claims all decide through it.
"""
