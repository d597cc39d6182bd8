"""The checks of `gpudra doctor`. Start at `examine`, which names them all and runs them in order."""
