_target_: ddtorch.solvers.LMMSE
