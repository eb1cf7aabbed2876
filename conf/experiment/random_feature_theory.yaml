# @package _global_
# After Mei and Montanari (2022). The settings are ours.
defaults:
  - override /model: relu
  - override /data: gaussian
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.n: 10,15,22,30,40,55,80,120,170,230,300,350,400,460,550,700,1000,1500
      ridge: 0,0.01
data: {dim: 40, noise_var: 2, n_test: 1000}
model: {activation: tanh}
width: 400
trials: 20
plot:
  pdf: true
  section: From theory to practice
  question: Can a risk curve peak twice?
  title: "400 random tanh features of 40 inputs: triple descent"
  y: test_mse
  ylim: [2, 30]
  claim: >-
    The risk peaks where n meets the 40 inputs and again where it meets the 400 features. A small
    penalty removes only the second peak. Away from the peaks, the theory is within 10%.
