"""Ways to compute the fits of a sweep."""
