# Trial plain-1ca893a4-s000 of records: musedata / plain
# Validation NLL 6.5957
data: musedata
seed: 1126444321
cell:
  name: gru
  reset: before
hidden_size: 128
layers: 1
readout_layers: 1
readout_size: 384
direct: true
epochs: 16
patience: null
batch_size: 4
bptt_steps: 128
optimizer: adam
learning_rate: 0.004569284271548835
weight_decay: 0.00011846750584817036
schedule: cosine
clip: norm
clip_threshold: 1.0
flow_weight: 0.0
weight_noise: 0.0
dropout: 0.2408400143611985
input_dropout: 0.0
weight_average: 0.997
augment_semitones: 0
