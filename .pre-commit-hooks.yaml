- id: walshadow-conf
  name: check PostgreSQL configuration
  description: Report what PostgreSQL would refuse or misread in a postgresql.conf or a ch-config.toml.
  entry: walshadow-conf check
  language: python
  files: (^|/)(postgresql[^/]*\.conf|ch-config\.toml|ch-config\.d/[^/]+\.toml)$
  # Fragments are checked with their base file, which one process reports only once.
  require_serial: true
