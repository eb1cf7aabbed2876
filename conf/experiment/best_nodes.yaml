# @package _global_
# Hellkvist (2023), chapter 3, paper VII. The settings are ours.
defaults:
  - override /solver: cocoa
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      partitions: 1,2,4,8,16,32
      data.similarity: 0,1
      tasks: 2,16
data: {n: 100, dim: 128, noise_var: 0.01}
solver: {rounds: 1, logs: 0}
trials: 8
plot:
  pdf: true
  section: Distributed and continual learning
  question: How many nodes are best for a sequence of tasks?
  title: "Continual learning, one round a task: 128 parameters, 100 samples each"
  y: test_mse
  claim: >-
    The best number of nodes depends on how alike the tasks are, and on how many there are.
