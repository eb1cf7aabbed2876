"""Float64 least squares for batches of trials.

Shapes: T trials, n rows, p columns, k outputs, W fits, m test rows.
"""
