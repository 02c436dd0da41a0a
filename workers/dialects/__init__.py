"""Wire formats: request bytes to tensors, and tensors to reply bytes."""
