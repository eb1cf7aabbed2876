_target_: ddtorch.data.FashionMNIST
