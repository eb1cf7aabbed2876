# @package _global_
# Hellkvist (2023), chapter 3, paper V. The settings and the bound are ours.
defaults:
  - override /solver: cocoa
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      solver.first_block: range(5,396,10)
      data.rho: 0.3,0.8
data: {n: 55, dim: 400, covariance: autoregressive}
partitions: 2
solver: {rounds: 1, logs: 0}
trials: 50
plot:
  pdf: true
  section: Distributed and continual learning
  question: Do the same splits fail when the features are correlated?
  title: "One CoCoA round on autoregressive features, with the 95% bound"
  y: test_mse
  claim: >-
    Correlated features blow up at the same partitions. The bound holds wherever it is finite.
