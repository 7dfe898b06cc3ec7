"""The local lane: calls over a Unix socket, tensors in shared memory."""
