# @package _global_
# Hellkvist (2023), chapter 2, paper II. The settings are ours.
defaults:
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      fake_features: 0,1,2,3,5,7,10,15,20,30,40,60,80,120,160,240,320,500
data: {n: 50, dim: 60, noise_var: 0.25}
width: 45
trials: 500
plot:
  pdf: true
  section: Model mismatch
  question: Can features that carry no signal lower the risk?
  title: "Fake features added to 45 of 60 true ones, n = 50"
  y: [test_mse, parts]
  claim: >-
    Enough fake features lower the risk of a model near the threshold, although they carry no
    signal.
