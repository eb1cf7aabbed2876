# @package _global_
# Yuval (2019), after Wyner and others (2017). The settings are ours.
defaults:
  - override /model: adaboost
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: log:1:500:16
      model.depth: 1,30
data: {n: 1000, label_noise: 0.2}
trials: 3
plot:
  pdf: true
  section: Real data
  question: Are interpolating trees or stumps more robust to wrong labels?
  title: "AdaBoost on digits with 20% label noise"
  y: [test_error, train_error]
  claim: >-
    Boosting interpolating trees is more robust to label noise than boosting stumps.
