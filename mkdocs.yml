# `make docs` builds this into site/. A page that is not listed under `nav`, or a broken link, fails the build.
site_name: elman
strict: true
use_directory_urls: false # so that the pages can be opened from the disk
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: /hooks/

nav:
  - Home: index.md
  - Tutorials:
      - Installing: install.md
      - tutorial.md
      - tutorial-cell.md
  - Guides:
      - Training: training.md
      - From Python: python.md
      - scikit-learn: sklearn.md
      - Tables: tables.md
      - Tasks:
          - text.md
          - classify.md
          - tag.md
          - forecast.md
          - regress.md
          - translate.md
          - caption.md
      - Layers and cells:
          - layers.md
          - built-in-cells.md
          - cells.md
          - scan.md
          - gpu.md
      - Running a model:
          - saving.md
          - streaming.md
          - int8.md
          - c.md
          - export.md
      - Measuring:
          - memory.md
          - trip.md
          - size.md
          - backbones.md
          - claims.md
  - Reference:
      # docs/hooks/reference.py writes these from the source.
      - Commands: reference/commands.md
      - Python:
          - reference/functions.md
          - reference/models.md
          - reference/streams.md
          - reference/nn.md
          - reference/ops.md
          - reference/cells.md
          - reference/sklearn.md
          - reference/testing.md
          - reference/errors.md
      - file-format.md
      - limits.md
      - benchmarks.md
  - Project:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md

theme:
  name: material
  font: false # no page fetches anything
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: black }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: black }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # As GitHub makes anchors, so that one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

hooks:
  - docs/hooks/reference.py
  - docs/hooks/repository.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/hooks/examples.py]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_overloads: false
            separate_signature: true
            members_order: source
            docstring_options: { warn_missing_types: false }
