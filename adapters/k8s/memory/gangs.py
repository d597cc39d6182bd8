"""Finds the gang that a pod belongs to."""

GANG_ANNOTATION = "simulation.gpudra.dev/gang"
"""This pod annotation names the pod's gang. The name is unique in the namespace."""
GANG_MIN_ANNOTATION = "simulation.gpudra.dev/gang-min"
"""This pod annotation says how many pods of the gang must fit at once."""
