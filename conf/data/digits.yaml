_target_: ddtorch.data.Digits
