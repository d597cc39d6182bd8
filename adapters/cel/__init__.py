"""Device selectors, in CEL as Kubernetes speaks it."""
