# @package _global_
# Yuval (2019), its own suggestion. The settings are ours.
defaults:
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: range(5,601,5)
data: {dim: 600, band: [150, 250], signal: 5, noise_var: 0.25}
trials: 50
plot:
  pdf: true
  section: Least-squares theory
  question: Can the second descent beat every smaller model?
  title: "90% of the signal in features 150 to 250: n = 100, r² = 5, σ² = 0.25"
  y: test_mse
  claim: >-
    If most of the signal lies past the threshold, the second descent goes below every classical
    model.
