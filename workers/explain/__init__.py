"""Explanations: how much each feature of an instance moved an output away from a baseline's."""
