# A masked language model of phage lambda's genome, with Adafactor and early stopping.
# The finished run is a --model for fine-tuning.
task: mlm
data:
  train: data/lambda/lambda.fa
  max_length: 128
  blocks: windows
  window_stride: 0.5
model:
  name: scratch:tiny
training:
  epochs: 20
  batch_size: 16
  lr: 3e-3
  patience: 3
optimizer:
  name: adafactor
