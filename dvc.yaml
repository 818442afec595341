# A stage depends on exactly the code that it imports; tests/test_dvc_yaml.py checks the lists.
vars:
  - path:
      raw: data/raw
      records: data/records
      keras: models/keras
      onnx: models/model.onnx
      registered: models/registered.json
      report: report

stages:
  prepare:
    cmd: python -m stages.prepare --out ${path.raw} --params params.yaml
    deps:
      - stages/__init__.py
      - stages/params.py
      - stages/params_file.py
      - stages/prepare.py
      - stages/shell.py
      - src/glyphline/__init__.py
      - src/glyphline/errors.py
      - src/glyphline/image_files.py
      - src/glyphline/litter.py
      - src/glyphline/outputs.py
      - src/glyphline/progress.py
      - src/glyphline/scratch.py
      - src/glyphline/settings.py
      - src/glyphline/stored.py
      - src/glyphline/text.py
      - src/glyphline/raw/__init__.py
      - src/glyphline/raw/captchas.py
      - src/glyphline/raw/mnist.py
      - src/glyphline/raw/origin.py
      - src/glyphline/raw/prepare.py
      - src/glyphline/sources/__init__.py
      - src/glyphline/sources/archive.py
      - src/glyphline/sources/entry.py
      - src/glyphline/sources/idx_file.py
    params:
      - prepare
    outs:
      # DVC would clear the folder unseen; the stage refuses to if a user's files are in it.
      - ${path.raw}:
          persist: true

  # The stage reads convert.source itself, so that no shell ever sees the user's path.
  convert:
    cmd: python -m stages.convert --out ${path.records} --params params.yaml
    deps:
      - ${convert.source}
      - corrections.csv
      - stages/__init__.py
      - stages/convert.py
      - stages/params.py
      - stages/params_file.py
      - stages/shell.py
      - src/glyphline/__init__.py
      - src/glyphline/errors.py
      - src/glyphline/fonts.py
      - src/glyphline/image_files.py
      - src/glyphline/images.py
      - src/glyphline/litter.py
      - src/glyphline/outputs.py
      - src/glyphline/progress.py
      - src/glyphline/scratch.py
      - src/glyphline/settings.py
      - src/glyphline/spreadsheets.py
      - src/glyphline/stored.py
      - src/glyphline/text.py
      - src/glyphline/data/__init__.py
      - src/glyphline/data/caffe_values.py
      - src/glyphline/data/compose.py
      - src/glyphline/data/contact_sheet.py
      - src/glyphline/data/convert.py
      - src/glyphline/data/corrections.py
      - src/glyphline/data/databases.py
      - src/glyphline/data/decode_task.py
      - src/glyphline/data/decoding.py
      - src/glyphline/data/dumped.py
      - src/glyphline/data/duplicates.py
      - src/glyphline/data/labels.py
      - src/glyphline/data/manifest.py
      - src/glyphline/data/protos.py
      - src/glyphline/data/records.py
      - src/glyphline/data/sample.py
      - src/glyphline/data/selection.py
      - src/glyphline/data/settings.py
      - src/glyphline/data/sizing.py
      - src/glyphline/data/skipped.py
      - src/glyphline/data/splits.py
      - src/glyphline/data/summary.py
      - src/glyphline/data/tally.py
      - src/glyphline/data/tfrecord.py
      - src/glyphline/raw/__init__.py
      - src/glyphline/raw/origin.py
      - src/glyphline/sources/__init__.py
      - src/glyphline/sources/archive.py
      - src/glyphline/sources/caffe.py
      - src/glyphline/sources/classes.py
      - src/glyphline/sources/cntk.py
      - src/glyphline/sources/columns.py
      - src/glyphline/sources/delimited.py
      - src/glyphline/sources/detect.py
      - src/glyphline/sources/entry.py
      - src/glyphline/sources/finder.py
      - src/glyphline/sources/idx.py
      - src/glyphline/sources/idx_file.py
      - src/glyphline/sources/image_folder.py
      - src/glyphline/sources/image_set.py
      - src/glyphline/sources/json_tables.py
      - src/glyphline/sources/label_file.py
      - src/glyphline/sources/label_files.py
      - src/glyphline/sources/library.py
      - src/glyphline/sources/names.py
      - src/glyphline/sources/onehot.py
      - src/glyphline/sources/serial_names.py
      - src/glyphline/sources/sidecars.py
      - src/glyphline/sources/source.py
      - src/glyphline/sources/split_names.py
      - src/glyphline/sources/table.py
    params:
      - convert
    outs:
      - ${path.records}

  train:
    cmd: python -m stages.train ${path.records} --out ${path.keras} --params params.yaml
    deps:
      - ${path.records}
      - stages/__init__.py
      - stages/params.py
      - stages/params_file.py
      - stages/shell.py
      - stages/train.py
      - src/glyphline/__init__.py
      - src/glyphline/alphabet.py
      - src/glyphline/errors.py
      - src/glyphline/fonts.py
      - src/glyphline/images.py
      - src/glyphline/interrupts.py
      - src/glyphline/litter.py
      - src/glyphline/outputs.py
      - src/glyphline/progress.py
      - src/glyphline/quiet_tensorflow.py
      - src/glyphline/revision.py
      - src/glyphline/scores.py
      - src/glyphline/scratch.py
      - src/glyphline/settings.py
      - src/glyphline/stored.py
      - src/glyphline/text.py
      - src/glyphline/ctc/__init__.py
      - src/glyphline/ctc/checks.py
      - src/glyphline/ctc/loss.py
      - src/glyphline/ctc/paths.py
      - src/glyphline/data/__init__.py
      - src/glyphline/data/manifest.py
      - src/glyphline/data/protos.py
      - src/glyphline/data/records.py
      - src/glyphline/data/sample.py
      - src/glyphline/data/summary.py
      - src/glyphline/data/tfrecord.py
      - src/glyphline/learning/__init__.py
      - src/glyphline/learning/augment.py
      - src/glyphline/learning/checkpoints.py
      - src/glyphline/learning/cluster.py
      - src/glyphline/learning/ctc.py
      - src/glyphline/learning/feed.py
      - src/glyphline/learning/fit.py
      - src/glyphline/learning/frames.py
      - src/glyphline/learning/fused_norm.py
      - src/glyphline/learning/hard_samples.py
      - src/glyphline/learning/hardware.py
      - src/glyphline/learning/job.py
      - src/glyphline/learning/journal.py
      - src/glyphline/learning/muon.py
      - src/glyphline/learning/network.py
      - src/glyphline/learning/padding.py
      - src/glyphline/learning/pictures.py
      - src/glyphline/learning/plan.py
      - src/glyphline/learning/precision.py
      - src/glyphline/learning/quiet_keras.py
      - src/glyphline/learning/resuming.py
      - src/glyphline/learning/schedule.py
      - src/glyphline/learning/settings.py
      - src/glyphline/learning/stall.py
      - src/glyphline/learning/standing.py
      - src/glyphline/learning/survey.py
      - src/glyphline/learning/train.py
      - src/glyphline/learning/trained.py
      - src/glyphline/learning/trainer.py
      - src/glyphline/learning/validation.py
      - src/glyphline/learning/verdict.py
      - src/glyphline/learning/warm_start.py
      - src/glyphline/reading/__init__.py
      - src/glyphline/reading/model_info.py
      - src/glyphline/tracking/__init__.py
      - src/glyphline/tracking/home.py
      - src/glyphline/tracking/outbox.py
      - src/glyphline/tracking/run.py
      - src/glyphline/tracking/runs.py
      - src/glyphline/tracking/store.py
      - src/glyphline/tracking/system.py
      - src/glyphline/tracking/unsent.py
    params:
      - train
    outs:
      - ${path.keras}

  export:
    cmd: >-
      python -m stages.export ${path.keras} --records ${path.records} --out ${path.onnx}
      --params params.yaml
    deps:
      - ${path.keras}
      - ${path.records}
      - stages/__init__.py
      - stages/export.py
      - stages/params.py
      - stages/params_file.py
      - stages/shell.py
      - src/glyphline/__init__.py
      - src/glyphline/alphabet.py
      - src/glyphline/errors.py
      - src/glyphline/images.py
      - src/glyphline/litter.py
      - src/glyphline/outputs.py
      - src/glyphline/progress.py
      - src/glyphline/quiet_tensorflow.py
      - src/glyphline/scratch.py
      - src/glyphline/settings.py
      - src/glyphline/stored.py
      - src/glyphline/text.py
      - src/glyphline/ctc/__init__.py
      - src/glyphline/ctc/automaton.py
      - src/glyphline/ctc/beam.py
      - src/glyphline/ctc/checks.py
      - src/glyphline/ctc/outlook.py
      - src/glyphline/ctc/paths.py
      - src/glyphline/ctc/pattern.py
      - src/glyphline/data/__init__.py
      - src/glyphline/data/manifest.py
      - src/glyphline/data/protos.py
      - src/glyphline/data/records.py
      - src/glyphline/data/sample.py
      - src/glyphline/data/summary.py
      - src/glyphline/data/tfrecord.py
      - src/glyphline/learning/__init__.py
      - src/glyphline/learning/calibrate.py
      - src/glyphline/learning/export.py
      - src/glyphline/learning/quiet_keras.py
      - src/glyphline/learning/settings.py
      - src/glyphline/learning/trained.py
      - src/glyphline/reading/__init__.py
      - src/glyphline/reading/confidence.py
      - src/glyphline/reading/formats.py
      - src/glyphline/reading/loading.py
      - src/glyphline/reading/model_info.py
      - src/glyphline/reading/onnx_model.py
      - src/glyphline/reading/reader.py
      - src/glyphline/reading/result.py
      - src/glyphline/reading/search.py
      - src/glyphline/reading/views.py
      - src/glyphline/tracking/__init__.py
      - src/glyphline/tracking/download.py
      - src/glyphline/tracking/home.py
      - src/glyphline/tracking/store.py
    params:
      - export
    outs:
      - ${path.onnx}

  evaluate:
    cmd: >-
      python -m stages.evaluate ${path.onnx} --records ${path.records} --out ${path.report}
      --params params.yaml
    deps:
      - ${path.onnx}
      - ${path.records}
      - stages/__init__.py
      - stages/evaluate.py
      - stages/params.py
      - stages/params_file.py
      - stages/shell.py
      - src/glyphline/__init__.py
      - src/glyphline/alphabet.py
      - src/glyphline/errors.py
      - src/glyphline/fonts.py
      - src/glyphline/images.py
      - src/glyphline/litter.py
      - src/glyphline/outputs.py
      - src/glyphline/progress.py
      - src/glyphline/revision.py
      - src/glyphline/scores.py
      - src/glyphline/scratch.py
      - src/glyphline/settings.py
      - src/glyphline/spreadsheets.py
      - src/glyphline/stored.py
      - src/glyphline/text.py
      - src/glyphline/ctc/__init__.py
      - src/glyphline/ctc/automaton.py
      - src/glyphline/ctc/beam.py
      - src/glyphline/ctc/checks.py
      - src/glyphline/ctc/outlook.py
      - src/glyphline/ctc/paths.py
      - src/glyphline/ctc/pattern.py
      - src/glyphline/data/__init__.py
      - src/glyphline/data/manifest.py
      - src/glyphline/data/protos.py
      - src/glyphline/data/records.py
      - src/glyphline/data/sample.py
      - src/glyphline/data/skipped.py
      - src/glyphline/data/summary.py
      - src/glyphline/data/tfrecord.py
      - src/glyphline/reading/__init__.py
      - src/glyphline/reading/confidence.py
      - src/glyphline/reading/formats.py
      - src/glyphline/reading/loading.py
      - src/glyphline/reading/model_info.py
      - src/glyphline/reading/onnx_model.py
      - src/glyphline/reading/reader.py
      - src/glyphline/reading/result.py
      - src/glyphline/reading/search.py
      - src/glyphline/reading/views.py
      - src/glyphline/review/__init__.py
      - src/glyphline/review/charts.py
      - src/glyphline/review/errors.py
      - src/glyphline/review/evaluate.py
      - src/glyphline/review/findings.py
      - src/glyphline/review/gallery.py
      - src/glyphline/review/page.py
      - src/glyphline/review/report.py
      - src/glyphline/review/settings.py
      - src/glyphline/review/sheet.py
      - src/glyphline/review/suspects.py
      - src/glyphline/review/templates/cards.html
      - src/glyphline/review/templates/report.css
      - src/glyphline/review/templates/report.html
      - src/glyphline/review/trust.py
      - src/glyphline/tracking/__init__.py
      - src/glyphline/tracking/download.py
      - src/glyphline/tracking/home.py
      - src/glyphline/tracking/outbox.py
      - src/glyphline/tracking/run.py
      - src/glyphline/tracking/runs.py
      - src/glyphline/tracking/store.py
      - src/glyphline/tracking/system.py
      - src/glyphline/tracking/unsent.py
    params:
      - evaluate
    outs:
      - ${path.report}/evaluation.json
      - ${path.report}/example.png
      - ${path.report}/readings.jsonl
      - ${path.report}/report.html
      - ${path.report}/suspects.csv
    metrics:
      - ${path.report}/metrics.json:
          cache: false
    plots:
      - ${path.report}/samples.png
      - ${path.report}/accuracy-by-coverage.png

  register:
    cmd: >-
      python -m stages.register ${path.onnx} --report ${path.report} --out ${path.registered}
      --params params.yaml
    deps:
      - ${path.onnx}
      - ${path.records}
      - ${path.report}/evaluation.json
      - ${path.report}/example.png
      - stages/__init__.py
      - stages/params.py
      - stages/params_file.py
      - stages/register.py
      - stages/shell.py
      - src/glyphline/__init__.py
      - src/glyphline/alphabet.py
      - src/glyphline/errors.py
      - src/glyphline/images.py
      - src/glyphline/litter.py
      - src/glyphline/outputs.py
      - src/glyphline/progress.py
      - src/glyphline/revision.py
      - src/glyphline/scores.py
      - src/glyphline/scratch.py
      - src/glyphline/settings.py
      - src/glyphline/stored.py
      - src/glyphline/text.py
      - src/glyphline/ctc/__init__.py
      - src/glyphline/ctc/automaton.py
      - src/glyphline/ctc/beam.py
      - src/glyphline/ctc/checks.py
      - src/glyphline/ctc/outlook.py
      - src/glyphline/ctc/paths.py
      - src/glyphline/ctc/pattern.py
      - src/glyphline/data/__init__.py
      - src/glyphline/data/compose.py
      - src/glyphline/data/labels.py
      - src/glyphline/data/manifest.py
      - src/glyphline/data/protos.py
      - src/glyphline/data/records.py
      - src/glyphline/data/sample.py
      - src/glyphline/data/settings.py
      - src/glyphline/data/summary.py
      - src/glyphline/data/tfrecord.py
      - src/glyphline/reading/__init__.py
      - src/glyphline/reading/confidence.py
      - src/glyphline/reading/formats.py
      - src/glyphline/reading/loading.py
      - src/glyphline/reading/model_info.py
      - src/glyphline/reading/onnx_model.py
      - src/glyphline/reading/reader.py
      - src/glyphline/reading/result.py
      - src/glyphline/reading/search.py
      - src/glyphline/reading/serving.py
      - src/glyphline/reading/views.py
      - src/glyphline/review/__init__.py
      - src/glyphline/review/contest.py
      - src/glyphline/review/errors.py
      - src/glyphline/review/kinship.py
      - src/glyphline/review/promotion.py
      - src/glyphline/review/register.py
      - src/glyphline/review/report.py
      - src/glyphline/review/settings.py
      - src/glyphline/review/trust.py
      - src/glyphline/tracking/__init__.py
      - src/glyphline/tracking/download.py
      - src/glyphline/tracking/home.py
      - src/glyphline/tracking/outbox.py
      - src/glyphline/tracking/registry.py
      - src/glyphline/tracking/run.py
      - src/glyphline/tracking/runs.py
      - src/glyphline/tracking/store.py
      - src/glyphline/tracking/system.py
      - src/glyphline/tracking/unsent.py
    params:
      - register
    outs:
      - ${path.registered}

plots:
  - Loss:
      x: step
      y:
        ${path.keras}/history.csv: [train_loss, val_loss]
      y_label: CTC loss
  - Validation accuracy:
      x: step
      y:
        ${path.keras}/history.csv: val_accuracy
