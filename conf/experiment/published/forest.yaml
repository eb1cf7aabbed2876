# @package _global_
# The published size: 10,000 images and up to 20 trees.
defaults:
  - /experiment/forest@_global_
  - _self_
hydra:
  sweeper:
    params:
      width: 10,30,100,300,1000,2000,5000,10000,20000,50000,100000,200000
data: {n: 10000}
