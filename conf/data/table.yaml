_target_: ddtorch.data.Table
