# RobBERTje: RobBERT distilled into Bort's shape, four narrow layers, on merged Dutch lines.
language: nl
seed: 42

teacher: pdelobelle/robbert-v2-dutch-base

student:
  layers: 4
  heads: 8
  intermediate_size: width # the teacher's hidden size
  init: fitted # DistilBERT's is `teacher`, and the authors' `random`

data:
  corpus: # stands in for the first 1 GB of the unshuffled Dutch OSCAR
    - path: hf:HuggingFaceFW/fineweb-2:nld_Latn
      max_size: 1GB
  min_line_characters: 11
  merge_probability: 0.5
  shuffle: true
  max_length: 512
  batch_size: 1024
  mask_probability: 0.15
  whole_words: false

loss:
  kl: 5.0
  mlm: 2.0
  cosine: 1.0

distillation:
  temperature: 2.0
  kl_positions: all # or `masked`, which is faster

training: # TrainingArguments, as in DistilBERT's recipe
  num_train_epochs: 3
  warmup_steps: 0.05 # of the run
  learning_rate: 5.0e-4
  lr_scheduler_type: linear
  adam_beta1: 0.9
  adam_beta2: 0.98
  adam_epsilon: 1.0e-6
  weight_decay: 0.0
  max_grad_norm: 5.0
  logging_steps: 50
  eval_steps: 1000
  save_steps: 1000
  save_total_limit: 2

evaluation: # at the end of a full run
  suite: dutch
  tasks: [pppl]
