# Whether a fitted student's lead outlasts training. docs/results.md has the command, and how the rates were chosen.
studies:
  students:
    title: Fitted students against DistilBERT's copied layers
    seeds: [42, 43, 44]
    settings:
      data: {batch_size: 16, validation_sequences: 256}
      training: {eval_steps: 1000, eval_on_start: false}
      hardware: {micro_batch_tokens: 8192}
      evaluation: {seeds: 1, max_rows: 400, epochs: 2, batch_size: 16, warmup_steps: 5, learning_rate: 1.0e-4}
    tasks: [pos]
    measures: [eval_loss/mlm, pos]
    columns: {Start: student.init, Rate: training.learning_rate}
    rows:
      copied: {group: six layers, steps: 210, settings: {student.init: teacher, training.learning_rate: 3.0e-4}}
      fast: {group: six layers, steps: 88, variants: [fast], settings: {training.learning_rate: 1.0e-4}}
      bort-copied:
        group: Bort
        steps: 210
        settings:
          student: {layers: 4, heads: 8, intermediate_size: width, init: teacher}
          training.learning_rate: 5.0e-4
      bort-fitted:
        group: Bort
        steps: 36
        settings:
          student: {layers: 4, heads: 8, intermediate_size: width}
          training.learning_rate: 2.0e-4
