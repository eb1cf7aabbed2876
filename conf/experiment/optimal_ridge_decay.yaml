# @package _global_
# Yuval (2019), after Hastie, Montanari, Rosset and Tibshirani. r² = 5, σ² = 1 and the exponents
# are theirs; n is ours.
defaults:
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 2,5,10,20,40,60,80,100,120,150,200,300,500,1000
      data.decay: 1,2,4
data: {dim: 1000, signal: 5, noise_var: 1}
ridge: optimal
trials: 50
plot:
  pdf: true
  section: Least-squares theory
  question: Which width is best once the penalty is tuned?
  title: 'Optimal ridge, misspecified: signal that decays as $(1 + \gamma)^{-a}$'
  y: test_mse
  claim: >-
    With the optimal penalty, the best width lies close to the threshold.
