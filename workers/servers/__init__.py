"""A user's own HTTP server as a runtime: its replica starts it, probes it and relays to it."""
