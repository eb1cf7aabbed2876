format_version: 2
versions:
  ddtorch: 0.1.0
  python: 3.11.7
  torch: 2.13.0+cpu
  lightning: 2.6.6
  numpy: 2.4.6
  scikit-learn: 1.9.1
settings:
  model: relu
  model.loss: squared
  model.kernel_limit: false
  model.activation: relu
  model.bias: null
  data: wave
  data.n: 15
  data.label_noise: 0.0
  data.n_test: 20
  solver: exact
  fake_features: 0
  ridge: 0.0
  partitions: 1
  tasks: 1
  intercept: false
  loo: false
  passes: 1
  shuffle_tasks: false
  seed: 0
  ensemble: 1
  diagnostics: false
  bias_variance: false
  theory: true
  confidence: 0.95
  pool: null
  trials: 1
  device: auto
swept:
  width:
  - 3
  - 5
