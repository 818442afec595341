# What `dvc repro` runs with. null asks for the default; glyphline's docs/parameters.md has more.
format_version: 1

prepare:
  dataset: mnist-5k # or mnist (all 70,000 digits), captcha, or rendered (like photographs)
  source: null # for mnist: a folder or URL to take it from, in place of the public mirrors
  captcha:
    count: 30000
    alphabet: "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    length: 4
    width: 128
    height: 64
    seed: 0
  rendered:
    count: 10000
    alphabet: null # in quotes; null is 0-9 and A-Z, or whatever the pattern asks for
    pattern: null # a regex, in single quotes, that the texts fit; null is 3 to 8 symbols
    styles: null # some of printed, plate, segments, dots, drum and jumbled; null is all
    fonts: null # a font or a folder of your own, besides the built-in ones
    height: 32
    photographs: false # true shows each text on a whole meter, among other texts
    seed: 0

convert:
  source: data/raw # a folder or zip of labelled images, a label file, IDX files or a database
  test_source: null # a second source, such as newer photographs, as the whole test split
  format: auto # or names, folders, sidecars, labels, cntk, idx, caffe, onehot, lmdb, parquet
  name_pattern: null # a regex whose first group is the text in a file's name
  label_pattern: null # likewise, in each label
  labels: null # which label files in the source to read, as a name or a glob
  images: null # the folder or zip that a label file's paths start from
  unlabelled: null # a folder or zip of images without labels, which train labels and learns from
  columns: # of a label file, by name or by position from 0; null finds them
    image: null
    text: null
  boxes: auto # four numbers are: corners, sizes or centres; ignore reads whole images
  boxes_before_exif: null # true if boxes are for the pixels before EXIF turns them
  join_characters: true # into lines, where each has a box of its own
  symbols: null # the characters that named classes stand for, as in [ten=., kwh=]
  locate: null # true trains a locator for whole photographs; null tells from the images
  encoding: null # of text files that are not Unicode, such as cp1252
  classes: null # for class numbers: a list of names, a file of them, or their count
  transpose: null # for IDX files; null does so for EMNIST
  keys: null # a list or a file of the only keys to convert
  corrections: null # a file of corrected labels; null takes corrections.csv, if it is here
  limit: null # the most samples to take
  alphabet: null # found in the labels; in quotes, and in class order if labels are classes
  label_case: keep # or lower, or upper
  drop_spaces: false
  check_labels: true # against a few of the images
  val_fraction: 0.1 # unless the source has that split
  test_fraction: 0.1
  group: null # a column, or a regex on the key: samples that share it share a split
  max_skipped: 0.05 # the share of unusable samples past which convert fails
  height: null # chosen from the images
  color: null # true keeps RGB; null does so if grey would hide much
  right_to_left: null # null tells from the labels
  two_rows: null # true lays two rows side by side; null tells from the images
  turn_tall: null # true turns tall images by 90 degrees; null tells from the images
  bit_depth: null # that 16-bit images really use; null tells from the images
  compose: # builds captchas from single glyphs; skipped for a source of whole strings
    enabled: true
    train_count: 15000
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

train: # null is chosen from the data, and printed
  seed: 0
  steps: null # batches to train on
  locator_steps: null # likewise, for the locator of whole photographs
  size: null # of the network: small, medium or large
  learning_rate: null # at its peak
  augment: null # strength; 0 turns it off
  frame_width: null # pixels for each CTC frame
  patience: null # steps without a gain before stopping early; 0 never stops
  validations: null # the best of these weights are kept
  start_from: null # builtin, scratch, a copy of an earlier models/keras, or a PP-OCR recogniser
  distill: false # true makes that model a teacher, and keeps its small student
  both_ways_up: null # true also reads each image upside down
  last_fit: null # true cross-validates few labels, and ends by refitting on them all
  batch_size: null # over all devices
  device: auto # or cpu, or gpu, which fails without one
  mixed_precision: null # 16 bits, on a GPU or a processor that is fast at them
  checkpoint_seconds: 30 # a stopped training resumes from the last
  weight_decay: 0.1
  flat_start: null # steps in which a network from scratch comes to trust its own CTC alignments
  restarts: 2 # the most times to start again after a stall
  must_learn: true # fail, but keep the model, if it does no better than guessing
  preprocess_collapse_repeated: false # the three options of TensorFlow's CTC loss
  ctc_merge_repeated: true
  ignore_longer_outputs_than_inputs: false
  experiment: null # MLFLOW_EXPERIMENT_NAME, or glyphline

export:
  check_images: 256 # that ONNX must read as Keras does
  wanted_accuracy: 0.95 # of the readings that are not marked as doubtful
  pattern: null # a regex, in single quotes, that readings must fit, such as '[A-Z]{2}[0-9]{4}'
  multi_view: null # test-time augmentation: true always, false never, null when unsure
  int8: true # adds a faster 8-bit copy of the base's network, if it is as accurate

evaluate:
  samples: 24 # test images in the picture
  wanted_accuracy: 0.99 # the report also gives the confidence threshold for this

register:
  name: glyphline # in the MLflow registry
  min_accuracy: 0 # on the test split, for a version to become the champion
  significance: 0.05 # the most chance that its gain on the champion is luck; 1 takes any gain
  promote_experiments: false # true lets `dvc exp run` choose the champion, by the test split
