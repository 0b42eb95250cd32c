# Trial augmented-f03a9942-s000 of records: jsb_chorales / augmented
# Validation NLL 7.9533
data: jsb_chorales
seed: 2092924549
cell:
  name: gru
  reset: before
hidden_size: 96
layers: 1
readout_layers: 2
readout_size: 384
direct: true
epochs: 180
patience: null
batch_size: 4
bptt_steps: null
optimizer: adam
learning_rate: 0.0030736274669226384
weight_decay: 0.00012
schedule: cosine
clip: norm
clip_threshold: 1.0
flow_weight: 0.0
weight_noise: 0.0
dropout: 0.051584693850536795
input_dropout: 0.1646732731775238
weight_average: 0.997
augment_semitones: 3
