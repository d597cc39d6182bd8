"""What the controller of immediate claims reads from an API server, and writes to it."""
