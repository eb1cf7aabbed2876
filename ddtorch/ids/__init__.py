"""A point's id, which says whether a stored row can be reused, and all that goes into it."""
