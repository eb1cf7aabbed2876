_target_: ddtorch.models.ReLU
