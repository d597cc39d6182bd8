"""Validates objects as the API server of each Kubernetes release does."""
