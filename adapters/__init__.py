"""One directory for each thing outside the core. Private to the gpudra application."""
