"""The solver of `gpudra plan`, on the HiGHS library. Only the extra `plan` installs that."""
