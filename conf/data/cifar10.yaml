_target_: ddtorch.data.CIFAR10
