_target_: ddtorch.data.MNIST1D
