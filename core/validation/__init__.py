"""Checks claims and configs without a node, by trying the agent's own rules on the cards they could meet."""
