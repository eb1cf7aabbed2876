"""What a sweep keeps in its `out` folder: the parts that hold its rows, and its saved models."""
