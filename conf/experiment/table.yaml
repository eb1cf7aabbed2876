# @package _global_
# Your own table: add data.path=FILE data.target=COLUMN.
defaults:
  - override /model: rff
  - override /data: table
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: auto
      ridge: 0,0.0001,0.001,0.01,0.1,1,10,100
