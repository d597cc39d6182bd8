"""`make bench` runs these. docs/reference/performance.md has the method and the figures."""
