"""Allocates devices to claims on one node, as the structured allocator of Kubernetes does.

Start at `allocator`. It numbers the node's devices (`candidates`), works out which of them each subrequest
could have (`options`), and looks for a fit (`search`, `pruning`, `packing`). If there is none, `diagnosis`
finds the reasons.

Throughout, a device is its number in `CandidateDevices`, and a consumable is a shared counter of a pool or a
capacity of a shareable device (`counters`).
"""
