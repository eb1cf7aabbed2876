"""The reference engine, which trains modules under a stock Trainer. It imports no fast engine."""
