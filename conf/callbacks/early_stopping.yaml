# @package trainer.callbacks
# Stop once the training loss no longer falls. Any early stop can lower or hide the peak.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: train_loss
  min_delta: 0.0
  patience: 10
