"""Serves GPUs through the device-plugin API: reserves and prepares them, and answers Allocate."""
