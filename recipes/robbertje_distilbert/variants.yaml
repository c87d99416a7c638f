variants:
  non_shuffled: # single lines, in file order
    data: {merge_probability: 0.0, shuffle: false}

  shuffled: # single lines
    data: {merge_probability: 0.0, shuffle: true}

  merged: # the default
    data: {merge_probability: 0.5, shuffle: true}

  fast: # a cheaper objective, and the gentler steps that suit a fitted student; measured in short runs only
    student: {init: fitted}
    model: {dropout: 0.0}
    distillation: {kl_positions: masked, temperature: 1.0}
    training: {learning_rate: 2.5e-4}

  paper: # as the authors' code starts and trains a student
    student: {init: random}
    training: {learning_rate: 2.0e-5}

  demo: # a minute or two on two CPU cores; `make demo` gives it a teacher and a corpus
    student: {init: teacher} # fitting would take as long as all the rest
    data: {max_length: 128, batch_size: 16, validation_sequences: 32}
    training: {max_steps: 40, warmup_steps: 4, learning_rate: 2.0e-4, logging_steps: 5, eval_steps: 20}
    evaluation: {suite: null, tasks: []}

# The paper's comparison: `budwood ablate robbertje_distilbert`. docs/ablations.md explains the keys.
studies:
  table1:
    title: "RobBERTje, Table 1: the data's order and the student's shape"
    paper: >-
      they are from Delobelle et al. (2021), at full scale on Dutch OSCAR. There ± is a 95% interval, and the
      teacher's first four scores are quoted from the RobBERT paper.
    variants: [paper]
    settings:
      student: {layers: half, heads: teacher, intermediate_size: teacher}
    tasks: [dbrd, die-dat, ner, pos, sick-nl, pppl]
    measures: [parameters, dbrd, die-dat, ner, pos, sick-nl, pppl/pppl_line_mean] # as the authors' code has PPPL
    rows:
      teacher:
        group: teacher
        model: origin
        paper: {parameters: 116M, dbrd: 94.4 ± 1.0, die-dat: 99.2 ± 0.03, ner: "89.1", pos: 96.4 ± 0.4,
                sick-nl: 84.2 ± 1.0, pppl/pppl_line_mean: "7.76"}
      non_shuffled:
        group: students
        variants: [non_shuffled]
        paper: {parameters: 74M, dbrd: 90.2 ± 1.2, die-dat: 98.4 ± 0.1, ner: "82.9", pos: 95.5 ± 0.4,
                sick-nl: 83.4 ± 1.0, pppl/pppl_line_mean: "12.95"}
      shuffled:
        group: students
        variants: [shuffled]
        paper: {parameters: 74M, dbrd: 92.5 ± 1.1, die-dat: 98.2 ± 0.1, ner: "82.7", pos: 95.6 ± 0.4,
                sick-nl: 83.4 ± 1.0, pppl/pppl_line_mean: "18.74"}
      merged:
        group: students
        variants: [merged]
        paper: {parameters: 74M, dbrd: 92.9 ± 1.1, die-dat: 96.5 ± 0.1, ner: "81.8", pos: 95.2 ± 0.4,
                sick-nl: 82.8 ± 1.1, pppl/pppl_line_mean: "17.10"}
      bort: # the shape of robbertje_bort, with this recipe's teacher and text
        group: students
        variants: [merged]
        settings:
          student: {layers: 4, heads: 8, intermediate_size: width}
        paper: {parameters: 46M, dbrd: 89.6 ± 1.3, die-dat: 92.2 ± 0.1, ner: "79.7", pos: 94.3 ± 0.4,
                sick-nl: 81.0 ± 1.1, pppl/pppl_line_mean: "26.44"}
