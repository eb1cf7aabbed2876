# @package _global_
# Hellkvist (2023), chapter 3, paper VI. The settings are ours.
defaults:
  - override /solver: cocoa
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      passes: 1,2,4,8,16
      partitions: 1,2,4
data: {n: 10, dim: 160, noise_var: 0}
tasks: 4
solver: {logs: 0}
trials: 8
plot:
  pdf: true
  section: Distributed and continual learning
  question: Does repeating a sequence of tasks cure forgetting?
  title: "Four noise-free tasks with one solution, repeated: 160 parameters, 10 samples each"
  y: [forgetting, test_mse]
  claim: >-
    Repeating the task sequence drives the forgetting towards zero.
