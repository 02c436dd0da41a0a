"""`roost tfserving`: keeps endpoints equal to folders of numbered versions, as TF Serving does."""
