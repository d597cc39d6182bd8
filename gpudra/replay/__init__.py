"""Builds the fleet that `gpudra replay` plays a history through, and runs it."""
