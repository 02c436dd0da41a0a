"""The processes that hold a model: replicas, their warm parent and import checks."""
