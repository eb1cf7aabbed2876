"""The columns of the results: what each means (`columns`), and how fits become numbers.

A score has the shape (trials, fits): one number for each trial of each point that was fitted.
"""
