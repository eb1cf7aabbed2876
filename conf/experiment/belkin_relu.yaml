# @package _global_
# Yuval (2019), after Belkin, Hsu, Ma and Mandal (2019). The published size is in
# published/belkin_relu.
defaults:
  - override /model: relu
  - override /data: mnist
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: range(50,6001,50)
data: {n: 1000}
model: {kernel_limit: true}
plot:
  pdf: true
  section: Real data
  question: Do random ReLU features show the same peak?
  title: "Random ReLU features on MNIST"
  y: [test_error, test_mse, weight_norm]
  claim: >-
    ReLU features show the same peak at p = n, and the widest model beats every one below the
    threshold.
