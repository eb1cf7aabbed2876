# @package _global_
# Yuval (2019), after Hastie, Montanari, Rosset and Tibshirani. The 20 trials are theirs; n is
# ours.
defaults:
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 20,40,80,120,160,200,240,300,400,600,1000
      data.signal: 1,5
data: {n: 200, dim: null, noise_var: 1}
ridge: loo
trials: 20
plot:
  pdf: true
  section: Least-squares theory
  question: Does leave-one-out find the best penalty?
  title: "Ridge tuned by leave-one-out, over the asymptotically optimal risk: n = 200"
  y: test_mse
  claim: >-
    Tuning by leave-one-out comes close to the optimal ridge risk at every γ.
