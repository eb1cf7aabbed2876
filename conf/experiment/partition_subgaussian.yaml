# @package _global_
# Hellkvist (2023), chapter 3, paper V. Its bound has unknown constants, so the bands show
# simulated quantiles. The settings are ours.
defaults:
  - override /solver: cocoa
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      solver.first_block: range(5,146,5)
      data.entries: normal,rademacher,uniform
data: {n: 50, dim: 150}
partitions: 2
solver: {rounds: 1, logs: 0}
trials: 100
plot:
  pdf: true
  section: Distributed and continual learning
  question: Do the same splits fail when the features are not Gaussian?
  title: "One CoCoA round on Gaussian and sub-Gaussian features"
  y: test_mse
  claim: >-
    Rademacher and uniform features blow up at the same partitions as Gaussian ones.
