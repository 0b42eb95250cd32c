# Chung, Gulcehre, Cho and Bengio (2014): do gated cells beat tanh on music?
# Their widths, optimiser, noise, clipping and ten random learning rates, from e^-12 to e^-6.
# They train each rate until it stops improving. To do the same on a cluster:
#   --set search.pruner=none --set epochs=500 --set patience=30 --set confirm.seeds=10
name: chung2014
data: [jsb_chorales, nottingham, musedata, piano_midi]
settings:
  epochs: 100
  patience: 12
  batch_size: 1
  optimizer: rmsprop
  momentum: 0.9
  learning_rate: {log_uniform: [6.1e-6, 2.5e-3]}
  weight_noise: 0.075
  clip: norm
  clip_threshold: 1
compare:
  tanh: {cell: tanh, hidden_size: 100}
  gru: {cell: gru, hidden_size: 46}
  lstm: {cell: {name: lstm, peepholes: true}, hidden_size: 36}
search: {trials: 10, sampler: random, min_epochs: 5}
confirm: {seeds: 3}
