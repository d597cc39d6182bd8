"""What a node knows: its cards, the config in force, and who holds what."""
