"""Simulated cards, behind the same port as real ones."""
