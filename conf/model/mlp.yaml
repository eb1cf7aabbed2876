_target_: ddtorch.models.MLP
