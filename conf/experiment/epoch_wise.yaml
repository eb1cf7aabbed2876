# @package _global_
# Not in the source texts: the peak over width and training time. See epochs.png.
defaults:
  - override /model: rff
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: auto
      solver.epochs: 100,10000,100000000
data: {n: 200, label_noise: 0.1}
plot:
  pdf: true
  section: From theory to practice
  question: How long must one train before the peak appears?
  title: "Fourier features on digits, stopped after a number of gradient steps"
  y: test_mse
  claim: >-
    The peak at p = n appears only after long training.
