# Chung, Gulcehre, Cho and Bengio (2014): do gated cells beat tanh on raw speech?
# Their widths and sequence lengths. Their audio is not public, so only the ranking compares.
# Adam on batches stands in for their RMSProp on one piece at a time, which takes twice as long.
# On a cluster: --set epochs=60 --set search.trials=20 --set confirm.seeds=10
name: speech
data:
  - {source: spoken_digits, length: 500, name: short}
  - {source: spoken_digits, length: 8000, name: long}
settings:
  epochs: 6
  batch_size: 8
  learning_rate: {log_uniform: [5e-4, 8e-3]}
  schedule: cosine
  clip_threshold: 1
per_data:
  long: {batch_size: 4}    # it has a sixteenth of the pieces, and so few updates
compare:
  tanh: {cell: tanh, hidden_size: 400, learning_rate: {log_uniform: [2e-4, 3.2e-3]}}
  gru: {cell: gru, hidden_size: 227}
  lstm: {cell: {name: lstm, peepholes: true}, hidden_size: 195}
search: {trials: 5, min_epochs: 2}
confirm: {seeds: 3}
