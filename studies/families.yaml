# Every cell family at 20,000 trainable parameters, on the four published music sets.
# Each searches its learning rate, its weight noise and its own options, with the same budget.
# On a cluster: --set search.trials=60 --set epochs=200 --set confirm.seeds=10
name: families
data: [jsb_chorales, nottingham, musedata, piano_midi]
settings:
  parameter_budget: 20000
  epochs: 30
  batch_size: 4
  learning_rate: {log_uniform: [1e-3, 2e-2]}
  schedule: cosine
  weight_noise: {choice: [0, 0.05]}
compare:
  tanh: {cell: tanh}
  lstm: {cell: lstm}
  gru: {cell: gru}
  leaky: {cell: {name: leaky, fraction: {uniform: [0.1, 0.6]}}}
  skip: {cell: {name: skip, delay: {choice: [2, 4, 8]}}}
  skip-long-only: {cell: {name: skip, delay: {choice: [2, 4, 8]}, long_only: 0.5}}
  clockwork: {cell: {name: clockwork, groups: {integer: [2, 5]}}}
  esn:
    cell:
      name: esn
      spectral_radius: {uniform: [0.1, 1.2]}
      input_scale: {log_uniform: [0.3, 3]}
search: {trials: 10, min_epochs: 4}
confirm: {seeds: 3}
