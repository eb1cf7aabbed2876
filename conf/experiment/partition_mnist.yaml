# @package _global_
# Hellkvist (2023), chapter 3, paper V. The settings are ours.
defaults:
  - override /model: rff
  - override /data: mnist
  - override /solver: cocoa
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      solver.first_block: range(30,871,30)
data: {n: 300, n_test: 2000}
width: 900
partitions: 2
solver: {logs: 0}
trials: 3
plot:
  pdf: true
  section: Distributed and continual learning
  question: Do the same splits fail on real data?
  title: "CoCoA on two nodes: 900 Fourier features of 300 MNIST images"
  y: [test_mse, test_error]
  claim: >-
    On real data too, the test error peaks when a block has about n parameters.
