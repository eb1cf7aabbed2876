"""Engines compute a job's fits.

`lightning/` is the reference: it trains each point's module under a stock Trainer. `linear/` and
`networks/` hold faster ways to the same numbers, which the tests hold against it. The files beside
them are what all engines share, such as each fit's plan, when it has converged, and its scores.

To add an engine, subclass `base.Engine`, `tasks.StagedEngine` or `nets.NetworkEngine`, and list it
in `choice`.
"""
