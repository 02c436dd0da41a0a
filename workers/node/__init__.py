"""The Celery side of a worker, and the only part of `workers` that knows Django."""
