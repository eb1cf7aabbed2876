_target_: ddtorch.models.Legendre
