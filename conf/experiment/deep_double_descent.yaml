# @package _global_
# After Nakkiran et al. (2019), on MNIST; the settings are ours. It is meant for a GPU: the figure
# shows widths up to 12, trained on a CPU with `model.dtype=bfloat16`.
defaults:
  - override /model: cnn
  - override /data: mnist
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 1,2,3,4,6,8,12,16,24,32
data: {n: 4096, n_test: 5000, label_noise: 0.2}
solver: {optimizer: Adam, lr: 0.001, epochs: 200}
plot:
  pdf: true
  section: Neural networks
  question: Can a wider CNN, or longer training, do worse?
  title: "Five-layer CNNs on 4,096 MNIST images with 20% label noise"
  y: test_error
  claim: >-
    The test error peaks just before the width at which the training error reaches zero, and wider
    nets do far better. Stopping early removes the peak.
