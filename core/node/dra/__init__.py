"""The node's DRA driver: it prepares claims, recovers their checkpoints, and publishes ResourceSlices."""
