# ESM-2 under an MLP head, with LAMB: does a variant of amyloid beta aggregate fast or slowly?
task: classification
data:
  train: data/amyloid/train.fasta.gz
  valid: data/amyloid/valid.fasta.gz
  test: data/amyloid/test.fasta.gz
  targets: header:last
model:
  name: facebook/esm2_t6_8M_UR50D
  pooling: mean
  head: mlp
  head_width: 256
  head_dropout: 0.25
training:
  steps: 250
  batch_size: 32
  lr: 1e-3
  head_lr: 1e-2
  weight_decay: 0
  clip_norm: null
  eval_every: 50
  metric: accuracy
optimizer:
  name: lamb
schedule:
  kind: constant
  warmup_steps: 0
checkpoints:
  keep_best: 1
