"""The fast engines of the models that are linear in their weights."""
