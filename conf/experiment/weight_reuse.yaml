# @package _global_
# Yuval (2019), after Belkin, Hsu, Ma and Mandal (2019). The settings are ours; the published size
# is in published/two_layer.
defaults:
  - override /model: mlp
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 2,4,6,8,12,16,24,32,48,64,128
      model.reuse: false,true
data: {n: 300, label_noise: 0.15}
solver: {epochs: 1000}
trials: 3
plot:
  pdf: true
  section: Neural networks
  question: Does starting each network from the next smaller one change the peak?
  title: "Two-layer networks on digits, with and without weight reuse"
  y: [test_mse, train_mse]
  x: params
  claim: >-
    Starting from the next smaller net fits the training data better below the threshold, and
    makes the peak higher.
