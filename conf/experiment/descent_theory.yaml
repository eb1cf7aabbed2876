# @package _global_
# After Ali, Kolter and Tibshirani (2019). The settings are ours.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 20,50,100,140,170,190,200,210,230,260,300,400,600
      solver.epochs: 10,100,1000,10000
data: {n: 200, dim: null, noise_var: 0.5}
solver: {lr: 0.02}
trials: 8
plot:
  pdf: true
  section: From theory to practice
  question: When in training does the peak appear?
  title: "Gradient descent stopped after 10 to 10,000 steps: n = 200"
  y: test_mse
  claim: >-
    There is no peak after 100 steps. It grows with further training, and the theory follows it to
    within 10%.
