_target_: ddtorch.models.ResNet
