# @package _global_
# The published size: 4,000 images, 6,000 epochs and up to 800,000 parameters. Hours on a CPU.
# The step and batch sizes were not published. Here the step falls for wide nets too.
defaults:
  - /experiment/two_layer@_global_
  - _self_
hydra:
  sweeper:
    params:
      width: 4,6,9,12,18,25,32,40,45,48,50,54,60,75,100,200,400,1000
      model.reuse: false,true
data: {n: 4000, label_noise: 0}
model: {activation: relu}
solver: {epochs: 6000, schedule: StepLR, schedule_options: {step_size: 500, gamma: 0.9}}
trials: 1
plot:
  title: Two-layer networks on 4,000 MNIST images
  claim: With weight reuse, the test error peaks near 40,000 parameters and falls again.
