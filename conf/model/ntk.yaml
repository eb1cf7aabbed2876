_target_: ddtorch.models.NTK
