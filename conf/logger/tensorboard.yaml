# @package trainer.logger
# Each fit's log as Lightning writes it, in OUT/tensorboard/lightning/version_N.
tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  save_dir: ${out}/tensorboard
  name: lightning
  default_hp_metric: false
