# For CLINC150 (Larson et al., EMNLP 2019) with the domain of each intent as a column.
summary: requests to an assistant, by domain and intent; columns text, label and domain
columns: {parents: [domain]}
settings: {architecture: order, preset: fast, out_of_scope_label: oos}
card:
  language: en
  widget:
    - wake me up at a quarter to seven tomorrow
    - how much money is left in my savings account
    - who painted the ceiling of that old chapel
