"""Keeps a fork from happening halfway through work whose locks the child would inherit, held for ever."""

import logging  # noqa: F401 (so that its lock, which imports need, is taken for a fork only after ours)
import os
import threading

no_fork = threading.RLock()
"""Held while importing on first use, starting a process, or calling LLVM."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
    )
