"""From a call's arguments to a checked request, and from a response to results. No I/O."""
