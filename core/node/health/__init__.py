"""Decides which GPUs are unhealthy, withdraws them, and reports that to their holders."""
