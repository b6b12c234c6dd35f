site_name: rsdehaze
site_description: Haze removal for multispectral satellite scenes
site_dir: build/site
use_directory_urls: false  # so that the site also opens from disk
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - Guides:
      - guide-scene.md
      - guide-series.md
      - guide-mosaic.md
  - Using it:
      - command-line.md
      - inputs.md
      - python.md
      - series.md
      - gis.md
      - batch.md
      - methods.md
      - limits.md
  - Judging a result:
      - reports.md
      - metrics.md
      - detections.md
  - Networks:
      - model-card.md
      - training.md
      - networks.md
      - own-model.md
      - radar.md
  - Reference:
      - api.md
      - performance.md
      - architecture.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - tables
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [scripts/shared_keywords.py]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            members_order: source
            docstring_section_style: list
            docstring_options:
              returns_named_value: false
              returns_multiple_items: false
