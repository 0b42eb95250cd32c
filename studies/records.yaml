# The best independent-key model on each published music set: a GRU under a deep read-out that
# also hears the last frame, with dropout, weight decay and averaged weights. The papers use no
# augmentation, so training on shifted pieces is an arm of its own.
# The values and ranges come from wider trials on the validation split alone.
# On a cluster: --set search.trials=40 --set confirm.seeds=10, and search the widths too.
name: records
data: [jsb_chorales, nottingham, musedata, piano_midi]
settings:
  cell: gru
  hidden_size: 128
  readout_layers: 2
  readout_size: 256
  direct: true
  batch_size: 4
  learning_rate: {log_uniform: [3e-3, 5e-3]}
  schedule: cosine
  patience: null
  weight_average: 0.997
  dropout: {uniform: [0.15, 0.3]}
  weight_decay: {log_uniform: [7e-5, 1.5e-4]}
per_data:
  jsb_chorales:
    hidden_size: 96
    readout_size: 384
    epochs: 80
    learning_rate: {log_uniform: [2e-3, 3.5e-3]}
    schedule: constant
    dropout: {uniform: [0.15, 0.25]}
    input_dropout: {uniform: [0.12, 0.22]}
    weight_decay: {log_uniform: [2e-4, 4e-4]}
  nottingham: {hidden_size: 160, epochs: 40, learning_rate: {log_uniform: [5e-3, 8e-3]}}
  musedata: {readout_layers: 1, readout_size: 384, epochs: 16, bptt_steps: 128}
  piano_midi:
    readout_layers: 1
    readout_size: 512
    epochs: 30
    bptt_steps: 128
    weight_noise: {uniform: [0.02, 0.05]}
    weight_decay: {log_uniform: [1.5e-4, 4e-4]}
compare:
  plain: {}
  augmented:                       # more data wants more epochs and weaker regularisers
    dropout: {uniform: [0.05, 0.2]}
    weight_decay: {log_uniform: [3e-5, 1e-4]}
    weight_noise: 0
    per_data:
      jsb_chorales: {augment_semitones: 3, epochs: 180, schedule: cosine, weight_decay: 1.2e-4}
      nottingham: {augment_semitones: 1}
      musedata: {augment_semitones: 2, epochs: 20}
      piano_midi: {augment_semitones: 6, epochs: 60, readout_size: 256, learning_rate: 0.008}
search: {trials: 3, pruner: none}
confirm: {seeds: 3}
