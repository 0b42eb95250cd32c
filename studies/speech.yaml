# Chung, Gulcehre, Cho and Bengio (2014): do gated cells beat tanh on raw speech?
# Their widths and sequence lengths. Their audio is not public, so only the ranking compares.
# Adam on batches stands in for their RMSProp on one piece at a time, which takes twice as long.
# On a cluster: --set epochs=60 --set search.trials=20 --set confirm.seeds=10
name: speech
data: spoken_digits
sweep: {data.length: [500, 8000]}
settings:
  epochs: 8
  batch_size: 8
  learning_rate: {log_uniform: [3e-4, 5e-3]}
  schedule: cosine
  clip_threshold: 1
compare:
  tanh: {cell: tanh, hidden_size: 400}
  gru: {cell: gru, hidden_size: 227}
  lstm: {cell: {name: lstm, peepholes: true}, hidden_size: 195}
search: {trials: 6, min_epochs: 2}
confirm: {seeds: 3}
