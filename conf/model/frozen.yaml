_target_: ddtorch.models.Frozen
