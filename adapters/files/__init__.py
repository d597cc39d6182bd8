"""Files that people write: manifests, custom GPUs and config."""
