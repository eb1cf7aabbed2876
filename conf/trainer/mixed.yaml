# bfloat16 products with float32 weights. The rounding can flatten the peak.
precision: bf16-mixed
