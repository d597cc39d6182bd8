"""Repeats one run of the state machine, by its seed, and prints all that happened in it."""

import logging
import sys

from tests.support.state_machine.node import Node

logging.disable()
node = Node(int(sys.argv[1]))
try:
    node.run()
finally:
    print(*node.log, sep="\n")
