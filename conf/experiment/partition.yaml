# @package _global_
# Hellkvist (2023), chapter 3, paper IV. The settings are ours.
defaults:
  - override /solver: cocoa
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      solver.first_block: range(5,146,5)
      solver.rounds: 1,1000
data: {n: 50, dim: 150}
partitions: 2
solver: {logs: 0}
trials: 100
plot:
  pdf: true
  section: Distributed and continual learning
  question: Does it matter how the parameters are split between nodes?
  title: "CoCoA on two nodes: 150 parameters, n = 50"
  y: [test_mse]
  claim: >-
    The risk blows up when either block has about n parameters, after one round and at convergence
    alike, while the centralised risk stays low.
