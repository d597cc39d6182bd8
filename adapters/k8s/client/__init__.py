"""The client of a real API server: credentials, HTTP, watches, rate limits and leader election."""
