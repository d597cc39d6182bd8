"""Converts Kubernetes objects, as plain JSON, to and from core types."""
