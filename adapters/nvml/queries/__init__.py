"""Makes the NVML calls about one open GPU, and turns their results into the core's types."""
