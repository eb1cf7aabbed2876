_target_: ddtorch.data.Wave
