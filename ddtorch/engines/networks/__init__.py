"""The fast engines of networks."""
