# @package _global_
# Yuval (2019), after Belkin, Hsu, Ma and Mandal (2019). The published size is in
# published/forest.
defaults:
  - override /model: forest
  - override /data: mnist
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 10,20,50,100,200,400,700,1000,2000,4000,6000,10000,20000,40000
data: {n: 2000}
trials: 3
plot:
  pdf: true
  section: Real data
  question: Why does a forest of interpolating trees predict well?
  title: "One tree grows on MNIST until it interpolates; then more are averaged"
  y: [test_mse, test_error]
  claim: >-
    Averaging interpolating trees lowers the test error again.
