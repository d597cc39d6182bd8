"""The node's disk: the journal, the file of known cards, and CDI specs."""
