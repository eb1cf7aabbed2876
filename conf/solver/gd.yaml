_target_: ddtorch.solvers.GD
