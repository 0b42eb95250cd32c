# Pascanu, Mikolov and Bengio (2013): what do clipping and the regulariser do for a plain net on music?
# Learning rates are drawn at random and reach past the stable ones, and nothing is pruned, so the
# share of trials that diverge is a fair figure for each arm. The paper's nets have 300 units or more.
# On a cluster: --set hidden_size=300 --set search.trials=60 --set epochs=200 --set confirm.seeds=10
name: clipping
data: [jsb_chorales, piano_midi, nottingham]
settings:
  cell: tanh
  hidden_size: 100
  epochs: 40
  patience: 10
  batch_size: 4
  bptt_steps: 200
  optimizer: sgd
  learning_rate: {log_uniform: [0.03, 10]}
  schedule: linear
compare:
  none: {clip: none}
  norm: {clip: norm, clip_threshold: {log_uniform: [0.1, 10]}}
  element: {clip: element, clip_threshold: {log_uniform: [0.003, 0.3]}}
  norm+flow:
    clip: norm
    clip_threshold: {log_uniform: [0.1, 10]}
    flow_weight: {log_uniform: [0.01, 3]}
    flow_decay: 0.9
search: {trials: 20, sampler: random, pruner: none}
confirm: {seeds: 5}
