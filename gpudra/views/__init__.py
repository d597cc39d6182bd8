"""MERGED: this package needs a docstring."""
