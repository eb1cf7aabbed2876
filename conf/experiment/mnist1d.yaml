# @package _global_
# After Nakkiran et al. (2019), on the small data set of Greydanus and Kobak, which needs no
# download. The settings are ours.
defaults:
  - override /model: mlp
  - override /data: mnist1d
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 2,5,10,20,30,45,70,100,120,140,200,300,600
data: {n: 4000, label_noise: 0.15}
model: {activation: relu, loss: cross_entropy}
solver: {optimizer: Adam, lr: 0.003, epochs: 500}
plot:
  pdf: true
  section: Neural networks
  question: What does deep double descent look like, in under a minute?
  title: "Two-layer networks on MNIST-1D with 15% label noise"
  y: test_error
  claim: >-
    The test error falls, rises by at least four points to the width at which the training error
    reaches zero, and falls again.
