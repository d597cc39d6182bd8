"""Which cards are withdrawn, why, and what brings them back."""
