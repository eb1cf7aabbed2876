# @package _global_
# Not in the source texts: from a network to its kernel, and on to the theory.
defaults:
  - override /data: gaussian
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: mlp,ntk,frozen,kernel
      width: 2,3,5,8,15,30,60,100,170,300,600,1500
data: {dim: 20, n: 100, n_test: 500}
model: {activation: relu, output_scale: 30, kernel: ntk}
trials: 5
plot:
  pdf: true
  section: Neural networks
  question: What does a lazy network turn into as it widens?
  title: "A lazy network, its linearisation, its random features and its kernel"
  y: test_mse
  ylim: [0.12, 8]
  claim: >-
    Once wide, the network, its linearisation and the tangent kernel have the same risk to within
    10%, which the theory predicts. The frozen features peak later, and follow their own theory.
