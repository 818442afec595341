# What `dvc repro` runs with. docs/parameters.md describes every key; null asks for the default.
format_version: 1

prepare:
  dataset: mnist-5k # or mnist (all 70,000 digits), or captcha (rendered by the captcha package)
  source: null # for mnist: a folder or URL to take it from, in place of the public mirrors
  captcha:
    count: 30000
    alphabet: "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    length: 4
    width: 128
    height: 64
    seed: 0

convert:
  source: data/raw # what prepare wrote; or another folder, of your images named like ab12.png
  name_pattern: null # a regex whose first group is the text in a file's name
  limit: null
  alphabet: null # found in the labels
  label_case: keep # or lower, or upper
  val_fraction: 0.1
  test_fraction: 0.1
  max_skipped: 0.05
  height: null # 32, or the images' own if that is less
  color: false
  compose: # builds captchas from single glyphs; skipped for a source of whole strings
    enabled: true
    train_count: 30000
    val_count: 2000
    test_count: 5000
    min_length: 3
    max_length: 6
    width: null # room for max_length glyphs
    rotation: 10 # degrees, either way
    scale: 0.1
    min_gap: 0 # pixels between neighbours' ink; 0 touches
    max_gap: 8
    strokes: 2 # from one to this many
    noise: 0.05
    variety: 1.0 # extra distortion, for training glyphs only
    seed: 0

train:
  seed: 0
  steps: 4000
  batch_size: 32
  learning_rate: 0.006
  weight_decay: 0.1
  augment: 1.0 # strength; 0 turns it off
  frame_width: 4 # pixels for each CTC frame
  validations: 10
  experiment: null # MLFLOW_EXPERIMENT_NAME, or glyphline

export:
  check_images: 256

evaluate:
  samples: 24

register:
  name: glyphline
