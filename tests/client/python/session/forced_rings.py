"""Has clients use the rings and spin, as they do beside a GPU on a host with many cores."""

from remul._transport.local import connection, socket


def force_rings(assign):
    assign(socket, "CORES", 64)
    assign(connection, "_uses_cpu", lambda server: False)
