"""Kubernetes: the API client, the codecs between its objects and core types, and a cluster in memory."""
