# @package _global_
# Your own table: add data.path=FILE data.target=COLUMN.
defaults:
  - override /model: rff
  - override /data: table
  - override /solver: exact
search: true
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: auto
      ridge: auto
