# Trial plain-93340e45-s001 of records: nottingham / plain
# Validation NLL 2.8655
data: nottingham
seed: 532665689
cell:
  name: gru
  reset: before
hidden_size: 160
layers: 1
readout_layers: 2
readout_size: 256
direct: true
epochs: 40
patience: null
batch_size: 4
bptt_steps: null
optimizer: adam
learning_rate: 0.006909840943002903
weight_decay: 7.775537605190048e-05
schedule: cosine
clip: norm
clip_threshold: 1.0
flow_weight: 0.0
weight_noise: 0.0
dropout: 0.23218935420542125
input_dropout: 0.0
weight_average: 0.997
augment_semitones: 0
