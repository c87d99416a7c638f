# Whether the default transfer's lead outlasts training. docs/results.md has the command, and how the rates were chosen.
studies:
  mean: &starts
    title: The default transfer against the paper's mean, in training
    seeds: [42, 43, 44]
    settings:
      data: {batch_size: 20, max_length: 128, validation_sequences: 256}
      training: {warmup_steps: 0.1, eval_steps: 1000, eval_on_start: false}
    measures: [eval_loss/mlm]
    columns: {Rate: training.learning_rate}
    rows:
      mean: {steps: 252, settings: {model.init: mean, training.learning_rate: 1.0e-4}}
      default: &default {steps: 40, settings: {training.learning_rate: 5.0e-5}}

  focus: # from `python -m benchmarks.transfer nl TRAIN TEST --focus`. To its own vocabulary, `mean` copies every row.
    <<: *starts
    title: The default transfer against FOCUS, in training
    seeds: [42]
    rows:
      default: *default
      focus-slow:
        steps: 40
        settings: &focus
          model: {source: runs/transfer-nl/focus, init: mean}
          tokenizer.path: runs/transfer-nl/focus
          training.learning_rate: 5.0e-5
      focus: {steps: 40, settings: {<<: *focus, training.learning_rate: 1.0e-4}}
