"""Kubernetes: its objects to and from core types, the live API server, and a cluster in memory."""
