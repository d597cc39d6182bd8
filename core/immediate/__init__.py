"""Claims that get their devices before any pod exists, and keep them until they are deleted."""
