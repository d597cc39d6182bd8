"""Fetches the real nodes' programs and builds gpudra's image ahead of the tests that need them."""

from . import programs
from .agent_image import agent_image_archive
from .prerequisites import why_unavailable

if not why_unavailable():
    agent_image_archive()
    for version in programs.VERSIONS:
        programs.install(version)
