# @package _global_
# Hellkvist (2023), chapter 2, figures 2.2 and 2.3, at the published size. The text shows one
# draw; this takes 50.
defaults:
  - override /model: legendre
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: range(1,61)
trials: 50
plot:
  pdf: true
  section: Model mismatch
  question: Can a polynomial that passes through every sample still predict well?
  title: "Legendre polynomials fitted to 15 samples of 2a + cos 25a"
  fits: [5, 15, 30]
  claim: >-
    The test error peaks at p = n = 15 and falls again, although every wider fit interpolates.
