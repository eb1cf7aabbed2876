# @package _global_
# Hellkvist (2023), chapter 2, paper I. The settings are ours.
defaults:
  - override /solver: lmmse
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: range(2,101,2)
      data.n: 30,60,200
data: {dim: 100, prior: 0.01, noise_var: 0.05}
solver: {noise_var: 0}
trials: 200
plot:
  pdf: true
  section: Model mismatch
  question: What happens when a model leaves out some of the true features?
  title: "Missing features under LMMSE: 100 true features, the model keeps the first few"
  y: test_mse
  claim: >-
    The risk peaks when the number of included features meets the number of samples, wherever that
    is.
