# @package _global_
# Yuval (2019), after Hastie, Montanari, Rosset and Tibshirani. σ² = 1 and r² from 1 to 5 are
# theirs; n is ours.
defaults:
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 10,20,40,60,80,90,110,120,140,170,200,250,300,400,500,700,1000
      data.signal: 1,2.33,3.66,5
data: {dim: null, noise_var: 1}
trials: 50
plot:
  pdf: true
  section: Least-squares theory
  question: How does the minimum-norm risk depend on the signal-to-noise ratio?
  title: "Minimum-norm risk, well specified: n = 100, σ² = 1"
  y: test_mse
  claim: >-
    Past the threshold the risk has a local minimum at γ = √SNR/(√SNR − 1) if the SNR is above 1,
    and none otherwise.
