"""Finds the cheapest fleet that holds a set of pods.

Arithmetic (`sizes`) only rules patterns out and gives lower bounds. Only the allocator (`node_trial`) rules a
pattern in. `search` joins the two, and `spares` adds the nodes that a fleet may lose.
"""
