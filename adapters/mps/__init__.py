"""Runs MPS control daemons: the agent asks for them through files, and a separate supervisor runs them."""
