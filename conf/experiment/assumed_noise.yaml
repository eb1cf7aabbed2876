# @package _global_
# Hellkvist (2023), chapter 2, paper II. The settings are ours.
defaults:
  - override /solver: lmmse
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      fake_features: range(0,201,4)
      solver.noise_var: 0,0.001,0.05,0.5
data: {n: 80, dim: 60, noise_var: 0.25}
solver: {prior: 0.0167}
width: 40
trials: 100
plot:
  pdf: true
  section: Model mismatch
  question: What does it cost to assume the wrong noise level?
  title: "LMMSE with an assumed noise variance; the true one is 0.25"
  y: test_mse
  claim: >-
    Assuming more noise damps the peak at p = n.
