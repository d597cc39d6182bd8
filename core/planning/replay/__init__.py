"""Plays a history of jobs through a fleet, from one arrival or end to the next.

Times are whole milliseconds and GPUs are whole thousandths, so that sums and ties are exact.
"""
