"""The checks behind `gpudra validate`, which join the file and manifest adapters to the core's rules."""
