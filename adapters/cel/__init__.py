"""Evaluates device selectors, in Kubernetes' dialect of CEL."""
