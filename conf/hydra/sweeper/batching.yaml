_target_: hydra_plugins.ddtorch_sweeper.BatchingSweeper
params: {}
jobs: null # how many jobs a launcher gets
