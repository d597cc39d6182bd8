"""Answers what to buy, what a history of jobs would do to a fleet, and which pods to move."""
