"""Runs a table of loops: on threads in a live program, or one step at a time in a simulation."""
