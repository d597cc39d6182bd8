"""Executes a program that the kernel kills when the thread that started it ends.

Usage: pdeathsig_exec.py PARENT_PID PROGRAM ARG...

A supervisor that is killed thus leaves no daemon in the way of the next supervisor's.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() == int(sys.argv[1]):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execvp(sys.argv[2], sys.argv[2:])
