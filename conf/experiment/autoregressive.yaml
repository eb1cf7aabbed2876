# @package _global_
# Yuval (2019), after Hastie, Montanari, Rosset and Tibshirani. The settings are ours.
defaults:
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 20,40,60,80,90,110,120,140,170,200,250,300,400,500
      data.rho: 0,0.5,0.8
data: {dim: null, covariance: autoregressive, signal: 5, noise_var: 1}
bias_variance: true
trials: 50
plot:
  pdf: true
  section: Least-squares theory
  question: What does correlation between features do to bias and variance?
  title: 'Autoregressive features, $\Sigma_{ij} = \rho^{|i-j|}$: n = 100, r² = 5, σ² = 1'
  y: [bias, variance, test_mse]
  claim: >-
    Past the threshold, stronger correlation lowers the bias and raises the variance. Below it,
    correlation changes nothing.
