# @package _global_
# Yuval (2019), after Belkin, Hsu, Ma and Mandal (2019). The settings are ours; the published size
# is in published/two_layer.
defaults:
  - override /model: mlp
  - override /data: mnist
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 2,4,8,12,16,24,32,48,100,200
data: {n: 1000, label_noise: 0.15}
trials: 3
plot:
  pdf: true
  title: "Two-layer networks on 1,000 MNIST images with 15% label noise"
  y: [test_mse, test_error]
  x: params
  claim: >-
    The test loss peaks at 1 to 4 times the threshold of n × 10 parameters, and the widest net
    interpolates at least 25% below that peak.
