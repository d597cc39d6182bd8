"""Works out what `status`, `doctor`, `explain` and `validate` report, and a fleet's utilization.

Nothing here changes a cluster or a node. `status` and `doctor` interpret one `snapshot`, `explain` reads
through a port of its own, and `validation` needs only the files.
"""
