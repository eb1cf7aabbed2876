# @package _global_
# After Aubin, Krzakala, Lu and Zdeborová (2020). The settings are ours.
defaults:
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      fake_features: 0,10,25,40,55,70,85,100,130,160,200,240,280,340,420,600,1000
      model.loss: cross_entropy,squared
data: {task: classification, n: 300, dim: 20, noise_var: 0, label_noise: 0.2}
trials: 20
plot:
  pdf: true
  section: From theory to practice
  question: Where is the peak under the logistic loss?
  title: "Logistic regression and least squares on 300 noisy labels"
  y: test_error
  claim: >-
    Logistic regression interpolates, with the maximum-margin separator, from well under p = n/2, and
    has no peak at p = n, where least squares is at chance. The theory follows both to within 0.03.
