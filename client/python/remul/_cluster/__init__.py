"""Several daemons: discovery, placement and failover."""
