# Regression as Hugging Face Trainer runs it: plain squared error, AdamW, and a cosine after 5% of warm-up.
task: regression
data:
  train: data/splicing/sites.csv.gz
  inputs: [exon, intron]
  targets: inclusion
  split: column:set
model:
  name: scratch:tiny
  output: plain
training:
  epochs: 3
  batch_size: 32
  lr: 1e-3
  weight_decay: 0
  metric: mse
schedule:
  kind: cosine
  warmup_ratio: 0.05
