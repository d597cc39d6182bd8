"""Writes the self-contained pages of `--html`, from the commands' reports and the dashboard's own code."""
