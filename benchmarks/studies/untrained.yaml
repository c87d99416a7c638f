# What a vocabulary transfer is worth on tasks, with no pretraining. docs/results.md has the command and the results.
studies:
  tagging: &untrained
    title: The transfers on tagging, with no pretraining
    steps: 0
    tasks: [pos]
    settings:
      evaluation: {seeds: 3, max_rows: 800, epochs: 2, batch_size: 16, warmup_steps: 10, learning_rate: 5.0e-5}
    rows:
      mean: {variants: [paper]}
      default: {}
      source: {model: origin}

  entailment: # with 1,000 rows, not even the source gets past the commonest class
    <<: *untrained
    title: The transfers on entailment, with no pretraining
    tasks: [cdsc-e]
    settings:
      evaluation: {split: dev, seeds: 3, max_rows: 4800, epochs: 1, batch_size: 16, warmup_steps: 30, learning_rate: 3.0e-5}
