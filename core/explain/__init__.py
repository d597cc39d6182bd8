"""Why a pod or a claim waits. `explain` and `simulate` both get their reasons here."""
