_target_: ddtorch.solvers.Predict
