"""Decides which devices of one node satisfy the claims of one pod, as the scheduler would."""
