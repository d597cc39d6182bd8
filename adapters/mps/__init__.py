"""MPS control daemons as processes: the agent asks through files, and a supervisor of its own runs them."""
