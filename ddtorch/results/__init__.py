"""The table on disk, and its views: summary, figures, TensorBoard and the closing report."""
