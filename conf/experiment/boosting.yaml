# @package _global_
# Yuval (2019), after Belkin, Hsu, Ma and Mandal (2019). Trees of ten leaves and the rate 0.85 are
# theirs; the size is ours.
defaults:
  - override /model: boosting
  - override /data: mnist
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      width: 10,20,50,100,200,400,800,1400,2000,4000,8000,12000,20000
data: {n: 1000, n_test: 3000}
plot:
  pdf: true
  section: Real data
  question: Does boosting have a second descent?
  title: "Boosting on MNIST: up to 200 rounds, then averaged models"
  y: [test_mse, test_error]
  claim: >-
    Boosting overfits as rounds are added, and averaging whole models lowers the test error again.
