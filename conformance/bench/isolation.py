"""Keeps a benchmark away from the machine's network and processes."""

import os
import sys


def enter_namespaces() -> None:
    """Starts the script again as process 1 of namespaces with no route out, and returns only there."""
    if os.getpid() != 1:
        namespaces = ["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", ["unshare", *namespaces, sys.executable, *sys.argv])
