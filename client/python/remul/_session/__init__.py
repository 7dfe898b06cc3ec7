"""One daemon: the choice of lane, and reconnecting."""
