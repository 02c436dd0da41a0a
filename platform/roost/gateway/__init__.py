"""The data plane: from a client's request to a replica and back."""
