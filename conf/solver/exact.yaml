_target_: ddtorch.solvers.Exact
