# @package _global_
# The published size: 4,000 images, 6,000 epochs and up to 800,000 parameters. The step and batch
# sizes were not published: a step of 0.0005 gives the published shape. It falls for wide nets too.
defaults:
  - override /model: mlp
  - override /data: mnist
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 4,6,9,12,18,25,32,40,45,48,50,54,60,75,100,200,400,1000
data: {n: 4000}
model: {activation: relu, reuse: true}
solver:
  lr: 0.0005
  epochs: 6000
  schedule: StepLR
  schedule_options: {step_size: 500, gamma: 0.9}
plot:
  pdf: true
  title: Two-layer networks on 4,000 MNIST images, with weight reuse
  y: [test_error, test_mse]
  x: params
  claim: With weight reuse, the test error peaks near 40,000 parameters and falls again.
