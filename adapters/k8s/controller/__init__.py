"""Connects the controller of immediate claims to the Kubernetes API: what it reads, and what it writes."""
