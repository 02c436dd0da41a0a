"""The web console. It reads the tables, and writes through the same services as the API."""
