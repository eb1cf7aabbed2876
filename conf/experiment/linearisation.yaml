# @package _global_
# Not in the source texts: from a network to the linear theory.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: mlp,ntk,frozen
      width: 2,4,8,13,20,32,50,75,100,130,200,400
data: {n: 100}
pool: 1297
model: {activation: relu}
trials: 5
plot:
  pdf: true
  section: Neural networks
  question: How close is a trained network to its linearisation?
  title: "A network, its linearisation and its frozen first layer, on 100 digits"
  y: test_mse
  claim: >-
    Each linear model peaks at its own threshold, the frozen features as predicted; the trained
    network has a far lower peak.
