"""The domain and its use cases. Standard library only, no I/O. Private to the gpudra application."""
