# @package _global_
# After Curth, Jeffares and van der Schaar (2023). The settings are ours.
defaults:
  - override /model: rff
  - override /solver: exact
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 10,20,40,70,100,140,170,190,200,210,240,300,400,700,1500,4000
data: {n: 200}
diagnostics: true
trials: 5
plot:
  pdf: true
  section: From theory to practice
  question: Does a wider model really use more parameters?
  title: "Fourier features on 200 digits, with the parameters that they use"
  y: [test_mse, effective_params_test, smallest_singular_value]
  claim: >-
    Past the threshold the count on training inputs stays at n, while the count on test inputs falls
    with the risk. It peaks where the smallest singular value dips.
