_target_: ddtorch.models.AdaBoost
