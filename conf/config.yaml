# Defaults are written once, in the settings classes; `ddtorch --help` lists them.
defaults:
  - _self_
  - model: linear
  - data: null # the model's default
  - solver: null
  - experiment: null
  - override hydra/sweeper: batching
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${out}/launcher
    subdir: .
