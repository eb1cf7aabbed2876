"""Design matrices: what a model that is linear in its parameters makes of a problem."""
