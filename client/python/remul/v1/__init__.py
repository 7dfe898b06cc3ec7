"""The messages of proto/remul/v1, as protoc 3.21 writes them."""
