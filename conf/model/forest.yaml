_target_: ddtorch.models.Forest
