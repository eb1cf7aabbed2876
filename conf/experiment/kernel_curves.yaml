# @package _global_
# Not in the source texts: kernel learning curves, predicted from a labelled pool.
defaults:
  - override /model: kernel
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.kernel: gaussian,laplace,relu,ntk
      data.n: log:10:800:16
pool: 1297
trials: 10
plot:
  pdf: true
  section: From theory to practice
  question: Does a model of infinite width have a peak?
  title: "Four interpolating kernels on digits, predicted from a pool of 1,297"
  y: test_mse
  claim: >-
    Every kernel fits its training data exactly and only improves with more of it. The pool predicts
    each curve to within 15%.
