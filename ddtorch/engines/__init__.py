"""Engines compute a job's fits. `lightning` trains each point's module under a plain Trainer.

The others are faster ways to the same numbers, and a conformance test holds them to that. To add
one, subclass `base.Engine`, `stages.StagedEngine` or `networks.NetworkEngine`, and list it in
`choice`.
"""
