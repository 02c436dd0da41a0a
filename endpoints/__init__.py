"""The control plane: what is wanted, and the rules for changing it."""
