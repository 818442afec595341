# The glyphline pipeline. `dvc repro` runs the stages whose data or parameters have changed.
# Each is a command that also runs by hand, and reads the section of params.yaml with its name.
# `persist` leaves it to the stage to replace an output: DVC would delete it unseen, with any file
# of yours in it.
vars:
  - path:
      raw: data/raw
      stamp: data/stamp
      records: data/records
      keras: models/keras
      onnx: models/model.onnx
      registered: models/registered.json
      report: report

stages:
  # Runs each time, and keeps your images and labels out of git. Its files change, and so rerun
  # other stages, only with glyphline itself or a file that the source or a parameter points at.
  stamp:
    cmd: glyphline stamp --out ${path.stamp} --params params.yaml
    always_changed: true
    outs:
      - ${path.stamp}: { persist: true }

  prepare:
    cmd: glyphline prepare --out ${path.raw} --params params.yaml
    deps:
      - ${path.stamp}/release.json
    params: [prepare]
    outs:
      - ${path.raw}: { persist: true }

  convert:
    cmd: glyphline convert --out ${path.records} --params params.yaml
    deps:
      - ${convert.source}
      - ${path.stamp}/inputs.json
      - ${path.stamp}/release.json
    params: [convert, train.start_from]
    outs:
      - ${path.records}: { persist: true }

  train:
    cmd: glyphline train ${path.records} --out ${path.keras} --params params.yaml
    deps:
      - ${path.records}
      - ${path.stamp}/start.json
      - ${path.stamp}/release.json
    params: [train]
    outs:
      - ${path.keras}: { persist: true }

  export:
    cmd: glyphline export ${path.keras} --records ${path.records} --out ${path.onnx} --params params.yaml
    deps:
      - ${path.keras}
      - ${path.records}
      - ${path.stamp}/release.json
    params: [export]
    outs:
      - ${path.onnx}: { persist: true }

  evaluate:
    cmd: glyphline evaluate ${path.onnx} --records ${path.records} --out ${path.report} --params params.yaml
    deps:
      - ${path.onnx}
      - ${path.records}
      - ${path.stamp}/release.json
    params: [evaluate]
    outs:
      - ${path.report}/evaluation.json: { persist: true }
      - ${path.report}/example.png: { persist: true }
      - ${path.report}/readings.jsonl: { persist: true }
      - ${path.report}/report.html: { persist: true }
      - ${path.report}/suspects.csv: { persist: true }
    metrics: # git keeps it, and may have put another commit's here
      - ${path.report}/metrics.json: { cache: false }
    plots:
      - ${path.report}/samples.png: { persist: true }
      - ${path.report}/accuracy-by-coverage.png: { persist: true }

  register:
    cmd: glyphline register ${path.onnx} --report ${path.report} --out ${path.registered} --params params.yaml
    deps:
      - ${path.onnx}
      - ${path.records}
      - ${path.report}/evaluation.json
      - ${path.stamp}/release.json
    params: [register]
    outs:
      - ${path.registered}: { persist: true }

metrics:
  - ${path.keras}/validation.json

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
