# @package _global_
# The published size: ResNet18s on all of CIFAR-10 for 4,000 epochs. It needs a GPU for days, and
# has not been run.
defaults:
  - override /model: resnet
  - override /data: cifar10
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 1,2,3,4,5,6,8,10,12,14,16,20,24,32,48,64
# A redrawn label is the right one in a tenth of cases, so a sixth are redrawn to make 15% wrong.
data: {n: 50000, label_noise: 0.166667, augment: true}
solver: {optimizer: Adam, lr: 0.0001, epochs: 4000, batch_size: 128, logs: 60}
plot:
  pdf: true
  title: "ResNet18s on CIFAR-10 with 15% wrong labels"
  y: test_error
  claim: The test error peaks where the nets first fit the training data, and falls again.
