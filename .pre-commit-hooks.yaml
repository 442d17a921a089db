- id: walshadow-conf
  name: check PostgreSQL configuration
  description: Report what PostgreSQL would refuse or misread in the files that changed.
  entry: walshadow-conf check
  language: python
  files: (^|/)(postgresql[^/]*\.conf(\.sample)?|[^/]+\.d/[^/]+\.conf|ch-config\.toml|ch-config\.d/[^/]+\.toml|[^/]*(patroni|compose)[^/]*\.ya?ml)$
  # Fragments are checked with their parent, which one process reports only once.
  require_serial: true
- id: walshadow-conf-repository
  name: check PostgreSQL configuration in the whole repository
  description: Search the repository, manifests, Helm values and SQL scripts included.
  entry: walshadow-conf check .
  language: python
  files: (\.(conf|sample|template|toml|ya?ml|json|p?sql|env)|Dockerfile)$
  pass_filenames: false
