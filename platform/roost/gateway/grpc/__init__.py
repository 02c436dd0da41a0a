"""The gRPC front, and the services that it offers."""
