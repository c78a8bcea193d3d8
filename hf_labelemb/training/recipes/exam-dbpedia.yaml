summary: encyclopedia abstracts, by the kind of thing described
hub:
  id: fancyzhx/dbpedia_14
  columns: {text: [content]}
settings: {architecture: exam, preset: fast}
card:
  language: en
  widget:
    - Lower Marlbeck is a village of about 300 people in the north of the district.
    - Paper Lanterns is the second studio album by the folk trio, released in 2009.
    - The grey marsh moth is a species of moth that is found in coastal wetlands.
