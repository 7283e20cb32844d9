# `make docs` builds the manual into site/ with Zensical, and fails on a broken link.
site_name: Comitia
site_description: Durable multi-agent workflows for Claude, on Temporal.
use_directory_urls: false
# scripts/gather-manual fills this folder.
docs_dir: build/manual

theme:
  # The site loads no fonts from elsewhere.
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections, navigation.tabs]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_", "!^model_", "!^positional$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
  - Build:
      - squads.md
      - patterns.md
      - flows.md
      - tools.md
      - data.md
      - plans-and-triage.md
      - agent-memory.md
      - memory.md
      - memory-documents.md
      - testing.md
  - Run:
      - runs.md
      - approvals.md
      - people.md
      - chat.md
      - streaming.md
      - notifications.md
      - budgets.md
      - limits.md
      - guards.md
      - outages.md
      - dashboard.md
      - what-ifs.md
      - quality.md
      - cost.md
      - spending-less.md
  - Operate:
      - production.md
      - operations.md
      - deploys.md
      - erasure.md
      - upgrading.md
      - temporal.md
      - outside-text.md
  - Reference:
      - The command: cli.md
      - Python:
          - python.md
          - python/squads.md
          - python/tools.md
          - python/running.md
          - python/results.md
          - python/quality.md
          - python/memory.md
          - python/testing.md
      - architecture.md
      - benchmarks.md
