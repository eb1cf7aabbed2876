# Defaults are written once, in the settings classes; `ddtorch --help` lists them.
defaults:
  - _self_
  - model: linear
  - data: null # the model's default
  - solver: null
  - trainer: null # these three are Lightning's, and nothing of them is on by default
  - callbacks: null
  - logger: null
  - experiment: null
  - override hydra/sweeper: batching
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# Unless it is given, `out` is a folder that hydra.run.dir or hydra.sweep.dir names, or else this.
out: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}

hydra:
  output_subdir: null
  job:
    name: ddtorch
  run:
    dir: ${hydra.runtime.cwd} # Hydra makes this folder before the settings are checked
  sweep:
    dir: ${out}/launcher
    subdir: .
