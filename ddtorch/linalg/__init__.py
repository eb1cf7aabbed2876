"""Least squares in float64, for a batch of independent trials at once.

The problem is to minimise ‖y − A x‖² + λ‖x‖², where A has a row for each sample and a column for
each feature. At λ = 0 the answer is the minimiser of least norm. A *fit* is the answer at one
*width* (A's first so many columns) and one penalty λ. Tensors have the trials on their first axis:

    A        (trials, rows, columns)
    y        (trials, rows, outputs)
    weights  (trials, columns, fits, outputs), with zeros past each fit's width

Start at `path.fit_all`. It takes a `system.System`, and gives each fit to the cheapest route that
is accurate for it: `primal` up to the threshold (columns = rows), `dual` past it, and `penalties`
where a width has several. Each route checks its own conditioning, and leaves what it cannot do to
the SVD (`singular` and `spectrum`), whose answer is the definition.
"""
