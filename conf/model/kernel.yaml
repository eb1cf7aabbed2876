_target_: ddtorch.models.Kernel
