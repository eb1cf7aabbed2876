# @package _global_
# Not in the source texts: from a network to the linear theory.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: mlp,ntk,frozen
      width: 2,4,8,13,20,32,50,75,90,100,112,130,200,400
data: {n: 100}
pool: 1297
model: {activation: relu}
trials: 5
plot:
  pdf: true
  section: Neural networks
  question: How close is a trained network to its linearisation?
  title: "A network, its linearisation and its frozen first layer, on 100 digits"
  y: [test_mse, test_error]
  ylim: [0.2, 300]
  claim: >-
    Each linear model peaks at its own threshold. The trained network stays under a test loss of 1
    at every width, and at the widest all three are within 30% of each other.
