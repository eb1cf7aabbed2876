# @package _global_
# Hellkvist (2023), chapter 3, papers VI and VII. The settings are ours.
defaults:
  - override /model: rff
  - override /data: mnist
  - override /solver: cocoa
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      passes: 1,2,4,8,16
      partitions: 1,2,4
data: {n: 100, n_test: 500}
width: 1600
tasks: 5
solver: {logs: 0}
trials: 2
plot:
  pdf: true
  section: Distributed and continual learning
  question: Can a distributed model learn real tasks one after another?
  title: "Five MNIST digit pairs in turn: 1,600 Fourier features, 100 images each"
  y: [test_error, forgetting]
  claim: >-
    CoCoA learns a sequence of real tasks, and repeating the sequence lowers both the forgetting
    and the test error.
