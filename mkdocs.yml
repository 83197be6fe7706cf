site_name: opsapi
strict: true
use_directory_urls: false  # So that it also opens from a folder.
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false
extra_css: [site.css]
markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}
extra_javascript: [https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-chtml.js]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            inherited_members: true
            show_attribute_values: false
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
            merge_init_into_class: true

nav:
  - Start:
      - opsapi: index.md
      - command.md
      - models.md
      - from-litert.md
      - from-armnn.md
  - Match a runtime:
      - profiles.md
      - quantization.md
      - diagnosing.md
      - recording.md
  - Keep accuracy:
      - quantizing.md
      - comparing.md
      - evaluating.md
  - Files:
      - tflite.md
      - tflite-operators.md
      - onnx.md
      - onnx-operators.md
      - stored-formats.md
      - limits.md
  - Single operators:
      - operators.md
      - Families:
          - operators/elementwise.md
          - operators/linear.md
          - operators/spatial.md
          - operators/normalization.md
          - operators/movement.md
          - operators/ordering.md
          - operators/recurrent.md
          - operators/streaming.md
          - operators/transformers.md
          - operators/sampling.md
          - operators/detection.md
      - workloads.md
      - jit.md
      - backends.md
  - Evidence:
      - benchmarks.md
      - public-models.md
      - verification.md
  - Contribute:
      - architecture.md
      - extending.md
  - API reference:
      - opsapi: api/opsapi.md
      - Results: api/results.md
      - opsapi.ops: api/ops.md
      - opsapi.workloads: api/workloads.md
      - opsapi.quant: api/quant.md
      - opsapi.arrays: api/arrays.md
      - opsapi.backends: api/backends.md
