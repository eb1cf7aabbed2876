# @package trainer.callbacks
# Keep each fit's last weights as a Lightning .ckpt file, for `load_from_checkpoint`.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
