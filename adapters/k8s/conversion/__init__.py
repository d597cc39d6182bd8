"""Rewrites manifests of the retired DRA APIs, and of NVIDIA's retired kinds, for resource.k8s.io/v1."""
