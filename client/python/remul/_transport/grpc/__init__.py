"""The gRPC lane: small tensors inline, large ones streamed."""
