# @package _global_
# Not in the source texts: stopping gradient descent early, against ridge.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      solver.epochs: log:1:1000000:25
data: {dim: 100, signal: 5, noise_var: 1}
solver: {logs: 0}
trials: 8
plot:
  pdf: true
  section: From theory to practice
  question: Is stopping early the same as a ridge penalty?
  title: "Gradient descent at the threshold, and ridge at λ = n/(2ηt)"
  y: test_mse
  claim: >-
    Stopping after t steps acts like the matched ridge penalty: the two risks stay within a factor
    of two, and their minima within 10%.
