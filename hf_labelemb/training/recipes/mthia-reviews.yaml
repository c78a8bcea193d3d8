# For the 16 review tasks of Liu, Qiu and Huang (ACL 2017), or any table like theirs.
summary: sentiment of reviews, a task per kind of product; columns text, label and task
columns: {task: task}
settings: {architecture: mthia, preset: fast}
card:
  language: en
  widget:
    - A warm, funny and beautifully made story. I loved every minute.
    - Dull from start to finish, and a waste of money.
