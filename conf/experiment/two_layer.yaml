# @package _global_
# Yuval (2019), after Belkin, Hsu, Ma and Mandal (2019). The settings are ours; the published size
# is in published/two_layer.
defaults:
  - override /model: mlp
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 3,5,8,11,16,24,33,40,50,70,110,200
data: {n: 250, n_test: 1500, label_noise: 0.2}
solver: {epochs: 4000}
trials: 5
plot:
  pdf: true
  section: Neural networks
  question: Does a trained two-layer network show double descent?
  title: "Two-layer networks on 250 digits with 20% label noise"
  y: [test_mse, test_error]
  x: params
  claim: >-
    The test loss and error fall, peak near the threshold of n × 10 parameters, and then fall by
    about a quarter or more.
