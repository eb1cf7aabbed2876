_target_: ddtorch.models.Boosting
