# Does the information-flow regulariser fall behind gated cells where data is plentiful?
# Characters of Shakespeare, at equal parameters.
# On a cluster: --set parameter_budget=1000000 --set epochs=50 --set search.trials=40
name: text
data: shakespeare
settings:
  parameter_budget: 100000
  epochs: 12
  batch_size: 16
  learning_rate: {log_uniform: [1e-3, 1.5e-2]}
  schedule: cosine
  clip_threshold: {log_uniform: [0.1, 3]}
compare:
  tanh: {cell: tanh}
  tanh+flow: {cell: tanh, flow_weight: {log_uniform: [0.003, 1]}}
  lstm: {cell: lstm}
  gru: {cell: gru}
search: {trials: 8, min_epochs: 2}
confirm: {seeds: 3}
