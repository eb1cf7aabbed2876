# @package _global_
# Yuval (2019), after Hastie, Montanari, Rosset and Tibshirani. n is ours.
defaults:
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 10,20,40,60,80,100,120,150,200,300,500,1000
      data.signal: 1,5
      ridge: 0,optimal
data: {dim: null, noise_var: 1}
trials: 50
plot:
  pdf: true
  section: Least-squares theory
  question: Does a well-chosen ridge penalty remove the peak?
  title: "Optimal ridge against none, well specified: n = 100, σ² = 1"
  y: test_mse
  claim: >-
    The optimal penalty removes the peak, and its risk rises steadily with γ.
