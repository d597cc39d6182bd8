"""Provides the Prometheus metrics, and the HTTP endpoint that serves them and the probes."""
