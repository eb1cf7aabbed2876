# @package trainer.logger
# Each fit's log, in OUT/logs/version_N/metrics.csv.
csv:
  _target_: lightning.pytorch.loggers.CSVLogger
  save_dir: ${out}
  name: logs
