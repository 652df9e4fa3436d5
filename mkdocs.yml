site_name: hetevidence-gym
site_dir: build/docs
use_directory_urls: false  # so that it opens from a disk
strict: true
validation:
  anchors: warn
  omitted_files: warn
theme:
  name: readthedocs
  highlightjs: false  # it would come from the internet
  custom_dir: docs/site
extra_css: [site/site.css]
exclude_docs: |
  site/hooks.py
  site/main.html
hooks: [docs/site/hooks.py]
plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [build/source]
          options:
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            show_bases: false
            merge_init_into_class: true
            filters: ["!^_"]
            docstring_options: {warnings: false}
nav:
  - index.md
  - Start here: [Overview: overview.md, install.md, trial.md, glossary.md]
  - Tutorials: [tutorial-agent.md, tutorial-benchmark.md, tutorial-data.md, tutorial-study.md, tutorial-experiment.md]
  - The task: [task.md, evidence.md, solver.md, active.md, blocks.md]
  - Agents: [your-agent.md, suite.md, agent.md, networks.md, sweeps.md]
  - Data: [fitting.md, files.md, recipes.md, models.md, groups.md, after-a-fit.md, inference.md]
  - Experiments: [running.md]
  - Results: [analyses.md, findings.md, validation.md, benchmarks.md]
  - Reference: [formats.md, commands.md, api.md, changelog.md, contributing.md]
