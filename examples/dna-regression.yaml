# A small GENA-LM with the APARENT head, on pairs: how often is an exon included, given its splice site?
# To start from a published GENA-LM or a .pth checkpoint, add --model.
task: regression
data:
  train: data/splicing/sites.csv.gz
  inputs: [exon, intron]
  targets: inclusion
  split: column:set
model:
  name: scratch:config
  config: gena-small.json
  head: pooler
  output: sigmoid
training:
  epochs: 15
  batch_size: 64
  lr: 5e-4
  weight_decay: 1e-4
  clip_norm: null
  clip_value: 1
  metric: pearson_r2
optimizer:
  no_decay: []
schedule:
  kind: plateau
  warmup_steps: 200
  patience: 1
  factor: 0.3
