"""Reads the files that people write: manifests, custom GPUs and configs."""
