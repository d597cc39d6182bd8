"""What the agent reads and writes in the cluster: its Node, ResourceSlices, claim status and Events."""
