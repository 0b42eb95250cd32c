# Trial augmented-4d97317a-s001 of records: piano_midi / augmented
# Validation NLL 7.8551
data: piano_midi
seed: 1037968052
cell:
  name: gru
  reset: before
hidden_size: 128
layers: 1
readout_layers: 1
readout_size: 256
direct: true
epochs: 60
patience: null
batch_size: 4
bptt_steps: 128
optimizer: adam
learning_rate: 0.008
weight_decay: 6.188940337596875e-05
schedule: cosine
clip: norm
clip_threshold: 1.0
flow_weight: 0.0
weight_noise: 0.0
dropout: 0.14600238198986565
input_dropout: 0.0
weight_average: 0.997
augment_semitones: 6
