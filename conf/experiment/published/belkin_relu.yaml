# @package _global_
# The published size: 10,000 images and up to 60,000 features.
defaults:
  - /experiment/belkin_relu@_global_
  - _self_
hydra:
  sweeper:
    params:
      width: 200,500,1000,1500,2000,3000,4000,5000,6000,7000,8000,8500,9000,9500,9800,10000,10200,10500,11000,12000,13000,14000,16000,18000,20000,25000,30000,40000,50000,60000
data: {n: 10000}
