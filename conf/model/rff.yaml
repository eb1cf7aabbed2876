_target_: ddtorch.models.RFF
