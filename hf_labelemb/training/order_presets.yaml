# The presets of the hypernym, entailment and retrieval models, in the form of presets.yaml. `auto` is `fast`.

fast:
  architectures:
    order-hypernyms:
      embedding_size: 64
      negatives: 4
      child_share: 0.8
      epochs: 15
      min_steps: 300
      batch_size: 2000
      table_learning_rate: 4.0
    order-entailment:
      embedding_size: 128
      pooling: max
      point_size: 256
      margin: 0.2
      epochs: 3
      min_steps: 300
      batch_size: 128
      learning_rate: 0.003
      table_learning_rate: 0.1
    order-retrieval:
      embedding_size: 128
      point_size: 1024
      unit_norm: true
      margin: 0.1
      token_dropout: 0.1
      feature_dropout: 0.2
      epochs: 8
      min_steps: 300
      batch_size: 64
      learning_rate: 0.003
      table_learning_rate: 0.1

# What `fast` is with term_encoder=text.
fast-text:
  architectures:
    order-hypernyms:
      term_encoder: text
      embedding_size: 128
      point_size: 128
      token_dropout: 0.1
      negatives: 2
      epochs: 3
      min_steps: 300
      batch_size: 1000
      learning_rate: 0.01
      table_learning_rate: 0.3

accurate:
  architectures:
    order-hypernyms:
      term_encoder: text
      encoder_type: transformer
      point_size: 128
      epochs: 1
      min_steps: 160
      batch_size: 32
      weight_decay: 0.01
      warmup_share: 0.1
      max_grad_norm: 1.0
    order-entailment: &fine_tuned
      encoder_type: transformer
      point_size: 256
      margin: 1.0
      epochs: 3
      min_steps: 160
      batch_size: 32
      weight_decay: 0.01
      warmup_share: 0.1
      max_grad_norm: 1.0
    order-retrieval: {<<: *fine_tuned, unit_norm: true, margin: 0.05, feature_dropout: 0.2}

paper:
  architectures:
    order-hypernyms:
      embedding_size: 50
      table_scale: 0.6
      margin: 1.0
      filter_negatives: false
      epochs: 20
      batch_size: 1000
      learning_rate: 0.01
      schedule: constant
      refit: false
    order-entailment: &gru
      encoder: random
      encoder_type: gru
      embedding_size: 300
      recurrent_size: 1024
      pooling: last
      margin: 0.2
      epochs: 10
      batch_size: 128
      learning_rate: 0.001
      schedule: constant
      max_grad_norm: 2.0
    order-retrieval: {<<: *gru, unit_norm: true, margin: 0.05, epochs: 15}
