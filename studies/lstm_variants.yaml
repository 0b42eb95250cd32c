# Greff et al. (2015): which parts of the LSTM matter? Each variant gets a random search on JSB.
# Their baseline has peepholes, and they train by SGD with momentum on one piece at a time.
# They ran 200 trials for each variant: --set search.trials=200 --set epochs=150
name: lstm_variants
data: jsb_chorales
settings:
  hidden_size: {log_integer: [20, 200]}
  epochs: 60
  patience: 10
  batch_size: 1
  optimizer: sgd
  momentum: {uniform: [0, 0.95]}
  learning_rate: {log_uniform: [3e-3, 1.5]}
  clip: none
compare:
  standard: {cell: {name: lstm, peepholes: true}}
  no_input_gate: {cell: {name: lstm, peepholes: true, variant: no_input_gate}}
  no_forget_gate: {cell: {name: lstm, peepholes: true, variant: no_forget_gate}}
  no_output_gate: {cell: {name: lstm, peepholes: true, variant: no_output_gate}}
  no_input_activation: {cell: {name: lstm, peepholes: true, variant: no_input_activation}}
  no_output_activation: {cell: {name: lstm, peepholes: true, variant: no_output_activation}}
  no_peepholes: {cell: {name: lstm, variant: no_peepholes}}
  coupled: {cell: {name: lstm, peepholes: true, variant: coupled}}
  full_gate_recurrence: {cell: {name: lstm, peepholes: true, variant: full_gate_recurrence}}
search: {trials: 20, sampler: random, pruner: none}
confirm: {seeds: 5}
