# Data-parallel training in two processes on one machine; trainer.devices sets how many.
strategy: ddp
devices: 2
