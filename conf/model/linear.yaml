_target_: ddtorch.models.Linear
