# From spelling to pronunciation, in 15 chained rounds over three files, each round with a fresh optimizer.
# To start from T5, add --model google-t5/t5-small --lr 3e-4.
task: seq2seq
data:
  train:
    - data/pronunciation/part1.jsonl.gz
    - data/pronunciation/part2.jsonl.gz
    - data/pronunciation/part3.jsonl.gz
  valid: data/pronunciation/valid.jsonl.gz
  test: data/pronunciation/test.jsonl.gz
model:
  name: scratch:tiny
training:
  rounds: 15
  epochs: 2
  reset_each_round: true
  batch_size: 64
  drop_last: true
schedule:
  warmup_steps: 5
generation:
  beams: 3
