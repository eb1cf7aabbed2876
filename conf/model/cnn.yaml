_target_: ddtorch.models.CNN
