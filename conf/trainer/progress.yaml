# Lightning's own summary of the model, and its progress bar.
enable_model_summary: true
enable_progress_bar: true
