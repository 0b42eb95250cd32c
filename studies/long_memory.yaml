# Pascanu, Mikolov and Bengio (2013): how long a gap can each remedy and each family bridge?
# The first three arms are the paper's net, trained as there. The others use Adam.
# An epoch is 1,000 updates, and a trial stops once it has solved the task.
# On a cluster: --set epochs=500 --set search.trials=10 --set 'data=[temporal_order, addition]'
name: long_memory
data: temporal_order
sweep: {data.length: [25, 50, 100, 200]}
settings:
  hidden_size: 50
  batch_size: 20
  epochs: 20
  learning_rate: {log_uniform: [1e-3, 1e-2]}
compare:
  no-clipping:
    <<: &paper
      {cell: {name: tanh, init_scale: 0.1}, optimizer: sgd, learning_rate: 0.01, epochs: 50}
    clip: none
  clipping: {<<: *paper, clip: norm}
  clipping+flow: {<<: *paper, clip: norm, flow_weight: 8}
  tanh: {cell: tanh}
  lstm: {cell: {name: lstm, forget_bias: {uniform: [2, 6]}}}
  gru: {cell: gru}
  leaky: {cell: {name: leaky, time_constants: [5, 200]}}
  skip: {cell: {name: skip, delay: {choice: [5, 10, 20]}}}
  clockwork: {cell: {name: clockwork, groups: {integer: [3, 6]}}}
  esn: {cell: {name: esn, leak_rate: {log_uniform: [0.01, 1]}}}
search: {trials: 3}
confirm: {seeds: 3}
