# @package _global_
# Hellkvist (2023), chapter 3, paper V. The settings are ours.
defaults:
  - override /solver: cocoa
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      solver.first_block: range(10,141,10)
      ridge: 0,0.01,1,20
data: {n: 50, dim: 150}
partitions: 2
solver: {rounds: 200, logs: 0}
trials: 40
plot:
  pdf: true
  section: Distributed and continual learning
  question: Does a ridge penalty rescue a bad split?
  title: "Ridge in CoCoA: 150 parameters on two nodes, n = 50, 200 rounds"
  y: test_mse
  claim: >-
    A large enough penalty removes the blow-up; a small one needs many more rounds to do so.
