# @package _global_
# After d'Ascoli, Refinetti, Biroli and Krzakala (2020). The settings are ours.
defaults:
  - override /model: relu
  - override /data: gaussian
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 10,20,35,50,70,85,100,115,140,200,300,500,1000
      ensemble: 1,3,20
data: {dim: 25, n_test: 500}
ridge: 0.001
trials: 10
plot:
  pdf: true
  section: From theory to practice
  question: How much of the peak is the features' own randomness?
  title: "The mean of several fits on independent ReLU features: n = 100"
  y: test_mse
  claim: >-
    Most of it: at the threshold, the mean of 20 fits on the same data has under a quarter of one
    fit's risk, as the theory says.
