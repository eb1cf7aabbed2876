_target_: ddtorch.data.Gaussian
