site_name: raydal
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
hooks: [scripts/manual/reference.py]
extra_css: [tables.css]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            filters: ["!^_", "!^model_config$"]
nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Guides: [domains.md, monitoring.md, regression.md, trust.md, labels.md, families.md, embeddings.md, invariant.md, clusters.md, tune.md]
  - Glossary: glossary.md
  - Reference:
      [adapt.md, metrics.md, certify.md, data.md, running.md, runs.md, commands.md, python.md, settings.md, fields.md]
  - Background: [methods.md, benchmarks.md, papers.md, architecture.md]
