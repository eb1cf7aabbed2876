# @package _global_
# Yuval (2019), after Hastie, Montanari, Rosset and Tibshirani. The exponents are theirs; n is
# ours.
defaults:
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 2,5,10,20,40,60,80,90,110,120,140,170,200,250,300,400,500,700,1000
      data.decay: 0.5,1,2,5
data: {dim: 1000, signal: 5, noise_var: 1}
trials: 50
plot:
  pdf: true
  section: Least-squares theory
  question: When is the best model an overparameterised one?
  title: 'Signal that decays as $(1 + \gamma)^{-a}$: n = 100, r² = 5, σ² = 1'
  y: test_mse
  claim: >-
    With slow decay the best model lies past the threshold; with fast decay it lies below it.
