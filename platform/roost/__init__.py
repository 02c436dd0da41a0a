"""Roost's front door: the Django project, the gateway and the command."""
