"""What a driver can do where only its version tells. A version that cannot be read is taken to be recent."""

import re

MULTI_USER_MPS = 555
"""The first branch whose MPS daemon takes -multiuser-server."""
PROFILES_WITH_MIG_OFF = 550
"""The first branch that is known to list a card's MIG profiles while MIG is off."""


def is_older(version: str | None, branch: int) -> bool:
    """Return whether a version such as 550.163.01 is from before this branch."""
    major = re.match("[0-9]{1,9}", version or "")
    return major is not None and int(major[0]) < branch
