"""`gpudra plan`: surveys the node types and the manifests, searches for fleets, and simulates each."""
