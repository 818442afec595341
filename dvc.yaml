# Each stage runs stages/NAME.py with its section of params.yaml. It depends on its own package and
# on those below that it imports, which a test checks. `persist` leaves it to the stage to replace
# an output: DVC would delete it unseen, with any file of yours in it.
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
  # Runs each time. It keeps your images and labels out of git, and notes changes in the files that
  # the source or a parameter points at.
  stamp:
    cmd: python -m glyphline stamp --out ${path.stamp} --params params.yaml
    always_changed: true
    outs:
      - ${path.stamp}: { persist: true }

  prepare:
    cmd: python -m stages.prepare --out ${path.raw} --params params.yaml
    deps:
      - stages/prepare.py
      - src/glyphline/pipeline/prepare
      - src/glyphline/cli
      - src/glyphline/sources
      - src/glyphline/render
      - src/glyphline/ctc
      - src/glyphline/core
    params: [prepare]
    outs:
      - ${path.raw}: { persist: true }

  # The stage reads convert.source itself, so that no shell ever sees the user's path.
  convert:
    cmd: python -m stages.convert --out ${path.records} --params params.yaml
    deps:
      - ${convert.source}
      - ${path.stamp}/inputs.json
      - stages/convert.py
      - src/glyphline/pipeline/convert
      - src/glyphline/cli
      - src/glyphline/sources
      - src/glyphline/model
      - src/glyphline/records
      - src/glyphline/ctc
      - src/glyphline/versioning
      - src/glyphline/core
    params: [convert, train.start_from]
    outs:
      - ${path.records}: { persist: true }

  train:
    cmd: python -m stages.train ${path.records} --out ${path.keras} --params params.yaml
    deps:
      - ${path.records}
      - ${path.stamp}/start.json
      - stages/train.py
      - src/glyphline/pipeline/train
      - src/glyphline/cli
      - src/glyphline/model
      - src/glyphline/render
      - src/glyphline/reading
      - src/glyphline/tracking
      - src/glyphline/records
      - src/glyphline/ctc
      - src/glyphline/core
    params: [train]
    outs:
      - ${path.keras}: { persist: true }

  export:
    cmd: python -m stages.export ${path.keras} --records ${path.records} --out ${path.onnx} --params params.yaml
    deps:
      - ${path.keras}
      - ${path.records}
      - stages/export.py
      - src/glyphline/pipeline/export
      - src/glyphline/cli
      - src/glyphline/model
      - src/glyphline/reading
      - src/glyphline/tracking
      - src/glyphline/records
      - src/glyphline/ctc
      - src/glyphline/core
    params: [export]
    outs:
      - ${path.onnx}: { persist: true }

  evaluate:
    cmd: python -m stages.evaluate ${path.onnx} --records ${path.records} --out ${path.report} --params params.yaml
    deps:
      - ${path.onnx}
      - ${path.records}
      - stages/evaluate.py
      - src/glyphline/pipeline/evaluate
      - src/glyphline/pipeline/convert
      - src/glyphline/cli
      - src/glyphline/sources
      - src/glyphline/model
      - src/glyphline/report
      - src/glyphline/reading
      - src/glyphline/tracking
      - src/glyphline/records
      - src/glyphline/ctc
      - src/glyphline/core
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
    cmd: python -m stages.register ${path.onnx} --report ${path.report} --out ${path.registered} --params params.yaml
    deps:
      - ${path.onnx}
      - ${path.records}
      - ${path.report}/evaluation.json
      - stages/register.py
      - src/glyphline/pipeline/register
      - src/glyphline/cli
      - src/glyphline/model
      - src/glyphline/report
      - src/glyphline/reading
      - src/glyphline/tracking
      - src/glyphline/records
      - src/glyphline/ctc
      - src/glyphline/core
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
