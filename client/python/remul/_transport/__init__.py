"""One connection to a daemon, of either kind, and what the two have in common."""
