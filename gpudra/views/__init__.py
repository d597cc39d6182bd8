"""Renders the commands' reports, as JSON for scripts and as text for people."""
