# @package _global_
# Not in the source texts: the curve predicted from a labelled pool.
defaults:
  - override /model: rff
  - override /data: mnist
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 25,50,100,200,300,380,500,650,800,1000,1400,2000,5000,20000
data: {n: 500}
pool: 2000
trials: 5
plot:
  pdf: true
  section: From theory to practice
  question: Can the curve on real data be predicted without fitting?
  title: "Fourier features on 500 MNIST images, predicted from a pool of 2,000"
  y: test_mse
  claim: >-
    Away from the threshold, the prediction is within 10% of the measured mean.
