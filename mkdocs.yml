site_name: bayes_irl
site_description: Screen and infer an expert's rewards from logs of their decisions.
site_dir: build/site
strict: true
use_directory_urls: false
extra_css: [tables.css]

theme:
  name: readthedocs
  highlightjs: false # it would be fetched from the network
  navigation_depth: 2

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
      pygments_style: friendly
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            separate_signature: true
            merge_init_into_class: true
            filters: ["!^_"]
            docstring_options:
              warn_missing_types: false

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - How to:
      - logs.md
      - rewards.md
      - models.md
      - continuous-states.md
      - many-screens.md
      - find-the-reward.md
      - what-if.md
      - people.md
      - choices.md
      - careers.md
      - workflow.md
      - exploration.md
      - transfer.md
  - Explanation:
      - verdicts.md
      - method.md
      - calibration.md
      - certificates.md
      - inference-method.md
      - architecture.md
  - Reference:
      - api.md
      - study-files.md
      - dynamics.md
      - checks.md
      - files.md
      - speed.md
