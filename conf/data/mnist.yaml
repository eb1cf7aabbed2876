_target_: ddtorch.data.MNIST
