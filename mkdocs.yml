site_name: feedline
site_dir: build/manual
strict: true
exclude_docs: "*.py"
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            extensions: [docs/fences.py]
            filters:
              - "!^_"
              # What other layers use, and no promise to users.
              - "!^(admits|(un)?batched|is_complete|is_object|is_text|unchecked)$"
              - "!^with_(shape|first_size)$"
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_root_full_path: true
            show_root_heading: true
            show_source: false
nav:
  - Home: index.md
  - Recipes:
      - recipes/table.md
      - recipes/images.md
      - recipes/chat.md
      - recipes/pretraining.md
      - recipes/speech.md
      - recipes/time-series.md
      - recipes/tf-data.md
  - Guides:
      - Pipelines:
          - pipelines.md
          - batching.md
          - functions.md
          - images.md
          - audio.md
          - iterators.md
      - Files:
          - files.md
          - sources.md
          - csv.md
          - tfrecord.md
          - indexes.md
          - storage.md
      - Training:
          - frameworks.md
          - trainers.md
          - checkpoints.md
          - scaling.md
          - lanes.md
      - Speed:
          - tracing.md
          - loops.md
          - parallelism.md
      - Porting:
          - from-tf-data.md
          - from-dataloader.md
          - graph.md
  - Reference:
      - reference/dataset.md
      - reference/readers.md
      - reference/functions.md
      - reference/iterators.md
      - reference/types.md
      - reference/results.md
      - reference/graph.md
      - reference/experimental.md
      - reference/formats.md
      - command-line.md
  - Internals:
      - architecture.md
      - benchmarks.md
