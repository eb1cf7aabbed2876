# @package _global_
# Hellkvist (2023), chapter 2, paper III. The settings and the bound are ours.
defaults:
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ridge: log:0.01:10000:25
      fake_features: 0,20,400
data: {n: 100, dim: 100, noise_var: 0.25}
width: 80
trials: 100
plot:
  pdf: true
  section: Model mismatch
  question: Do fake features act like a ridge penalty?
  title: "Ridge against fake features, with the 95% bound"
  y: test_mse
  claim: >-
    Near the threshold a small penalty gives a large risk; many fake features remove the need for
    one. The bound holds, and follows the same shape.
