"""The built-in steps, with a module for each topic. docs/guides/scenarios.md lists the phrases."""

TOPICS = (
    "nodes",
    "pods",
    "workloads",
    "claims",
    "gpus",
    "explain",
    "config",
    "sharing",
    "layouts",
    "health",
    "repair",
    "usage",
)
