# @package _global_
# Hellkvist (2023), chapter 3, paper VI. The settings are ours.
defaults:
  - override /solver: cocoa
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      tasks: 2,4,6,8,10,12,16
      partitions: 2,4
data: {n: 10, dim: 80, noise_var: 0}
passes: 15
solver: {logs: 0}
trials: 8
plot:
  pdf: true
  section: Distributed and continual learning
  question: Can more tasks make continual learning worse?
  title: "Noise-free tasks of 10 samples, repeated 15 times: 80 parameters"
  y: [forgetting, test_mse]
  claim: >-
    More tasks can make things worse. On two nodes the forgetting peaks where the samples of all
    tasks number about p; on four the risk grows far past that of no training.
