"""Holds the domain and its use cases, with the standard library only and no I/O. It is private to gpudra."""
