_target_: ddtorch.solvers.Grow
