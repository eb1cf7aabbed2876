_target_: ddtorch.solvers.CoCoA
