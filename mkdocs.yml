site_name: pytest-walshadow
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
markdown_extensions:
  - tables
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            members_order: source
            filters: ["!^_"]
nav:
  - index.md
  - Tutorials:
      - tutorials/test-replication.md
      - tutorials/find-a-failover-bug.md
      - tutorials/judge-a-tool.md
      - tutorials/gate-a-repository.md
  - How to:
      - how-to/replica-lag.md
      - how-to/failover.md
      - how-to/point-in-time-recovery.md
      - how-to/change-capture.md
      - how-to/migrations.md
      - how-to/django.md
      - how-to/existing-suite.md
      - how-to/extensions.md
      - how-to/tls.md
      - how-to/pgbouncer.md
      - how-to/patroni.md
      - how-to/downstream-project.md
      - how-to/version-matrix.md
      - how-to/upgrade.md
  - Reference:
      - reference/glossary.md
      - reference/plugin.md
      - reference/nodes.md
      - reference/databases.md
      - reference/shadow.md
      - reference/machines.md
      - reference/daemons.md
      - reference/isolation.md
      - reference/servers.md
      - reference/containers.md
      - reference/lab.md
      - reference/commands.md
      - reference/check.md
      - reference/settings.md
      - reference/model.md
      - reference/conform.md
      - reference/suite.md
      - reference/fuzzing.md
      - reference/strategies.md
      - reference/cases.md
      - reference/oracle.md
      - reference/api.md
  - troubleshooting.md
  - Evidence:
      - evidence.md
      - reference/scoreboard.md
  - Development:
      - architecture.md
      - contributing.md
