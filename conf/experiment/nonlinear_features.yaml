# @package _global_
# Yuval (2019), after Hastie, Montanari, Rosset and Tibshirani. The settings are ours.
defaults:
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 20,40,60,80,90,110,120,140,170,200,250,300,400,500
      data.activation: tanh,relu,abs
data: {dim: null, covariance: nonlinear, signal: 0, noise_var: 1}
bias_variance: true
trials: 50
plot:
  pdf: true
  section: Least-squares theory
  question: Does the peak survive a nonlinear feature map?
  title: "Variance on features φ(Wz) with z in 100 dimensions: n = 100, σ² = 1"
  y: variance
  claim: >-
    The variance peaks at p = n and falls beyond it, whatever the activation.
