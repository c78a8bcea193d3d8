summary: comments, tagged with emotions
hub: {id: google-research-datasets/go_emotions, config: simplified, validation_split: validation}
settings: {architecture: laco, preset: accurate}
card:
  language: en
  widget:
    - Thank you so much, this is brilliant work!
    - I am so sorry, I feel terrible about what happened.
    - Wait, why would anyone do that?
