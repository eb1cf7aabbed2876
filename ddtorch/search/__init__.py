"""Choosing a ridge model by leave-one-out, for `experiment=table` and `RidgeWidthCV` alike.

`penalties` scores one feature matrix, `choice` decides which matrices to score, and `models`
makes the feature models into candidates. Only that last one knows of settings.
"""
