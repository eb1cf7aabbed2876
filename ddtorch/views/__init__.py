"""What is made from the stored rows for people to read: figures, TensorBoard and reports."""
