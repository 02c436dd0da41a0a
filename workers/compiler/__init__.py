"""Turns a model into a plan, and proves that the plan answers as the model does."""
