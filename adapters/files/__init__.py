"""Files that people write: manifests, custom cards and config."""
