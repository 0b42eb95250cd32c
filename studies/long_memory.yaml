# Pascanu, Mikolov and Bengio (2013): how long a gap can each remedy and each family bridge?
# The first three arms are the paper's net, trained as there. The others use Adam.
# An epoch is 1,000 updates, and a trial stops once it has solved the task. So failures take most of
# the time, and the arms that fail early are spared the longest length.
# On a cluster: --set epochs=200 --set search.trials=20 --set 'sweep.data.length=[100, 400, 1000]'
# An arm's own epochs and lengths win over those, so raise them in a copy of this file.
name: long_memory
data: [temporal_order, addition]
sweep: {data.length: [25, 50, 100, 200]}
settings:
  hidden_size: 50
  batch_size: 20
  epochs: 15
  learning_rate: {log_uniform: [1e-3, 1e-2]}
compare:
  no-clipping:
    <<: &paper
      cell: {name: tanh, init_scale: 0.1}
      optimizer: sgd
      learning_rate: 0.01
      epochs: 50
      sweep: &shorter {data.length: [25, 50, 100]}
    clip: none
  clipping: {<<: *paper, clip: norm}
  clipping+flow: {<<: *paper, clip: norm, flow_weight: 8}
  tanh: {cell: tanh, learning_rate: {log_uniform: [5e-4, 5e-3]}, sweep: *shorter}
  lstm: {cell: {name: lstm, forget_bias: {uniform: [2, 6]}}}
  gru: {cell: {name: gru, keep_bias: {uniform: [2, 6]}}}
  leaky: {cell: {name: leaky, time_constants: [5, 200]}}
  skip:
    cell: {name: skip, delay: {choice: [5, 10, 20]}}
    learning_rate: {log_uniform: [5e-4, 5e-3]}
  clockwork: {cell: {name: clockwork, groups: {integer: [2, 5]}}, sweep: *shorter}
  esn:
    cell: {name: esn, leak_rate: {log_uniform: [0.01, 0.2]}, input_scale: 3}
    learning_rate: {log_uniform: [0.03, 0.3]}
search: {trials: 3}
confirm: {seeds: 3}
