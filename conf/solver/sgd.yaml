_target_: ddtorch.solvers.SGD
