# All seven cell families on Bach's chorales, at equal parameters. It needs no download.
# The budgets are small so that it ends in about a minute. For a closer comparison:
#   rnnstudy run quickstart --name longer --set search.trials=40 --set epochs=100
name: quickstart
data: bach_chorales
settings:
  parameter_budget: 20000
  epochs: 24
  batch_size: 8
  learning_rate: {log_uniform: [2e-3, 2e-2]}
  schedule: cosine
  clip: norm
  clip_threshold: {log_uniform: [0.1, 10]}
compare:
  tanh: {cell: tanh, flow_weight: {log_uniform: [0.01, 1]}}
  lstm: {cell: lstm}
  gru: {cell: gru}
  leaky: {cell: {name: leaky, fraction: {uniform: [0.1, 0.5]}}}
  skip: {cell: {name: skip, delay: {choice: [2, 4, 8]}}}
  clockwork: {cell: {name: clockwork, groups: {integer: [2, 4]}}}
  esn: {cell: {name: esn, spectral_radius: {uniform: [0.1, 1]}}}
search: {trials: 6}
confirm: {seeds: 3}
