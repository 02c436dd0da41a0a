"""Vertex AI's resource API, as thin views over the services."""
