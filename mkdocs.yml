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
extra_css: [tables.css]
nav:
  - Start: [index.md, tutorial.md, trust.md]
  - Guides: [domains.md, monitoring.md, regression.md, certify.md, tune.md, clusters.md]
  - More uses: [labels.md, images.md, serving.md, families.md, embeddings.md, invariant.md]
  - Reference:
      [glossary.md, data.md, logs.md, metrics.md, sweeps.md, running.md, runs.md, commands.md, python.md,
       settings.md, fields.md]
  - Background: [adapt.md, held-out.md, methods.md, benchmarks.md, papers.md, architecture.md]
