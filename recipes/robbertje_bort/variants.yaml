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
