# @package _global_
# Yuval (2019), after Belkin, Hsu, Ma and Mandal (2019). The published size is in
# published/belkin_rff.
defaults:
  - override /model: rff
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
  question: What does double descent look like on real data?
  title: "Random Fourier features on MNIST"
  y: [test_error, test_mse, weight_norm]
  claim: >-
    Error, loss and norm all peak at p = n, and then fall towards those of the kernel machine.
