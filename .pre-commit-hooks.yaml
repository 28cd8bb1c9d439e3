- id: lastcall-check
  name: lastcall check
  description: Fails if a node's removal would harm a workload in these manifests.
  language: python
  entry: lastcall check --quiet
  args: [--filename, .]
  files: \.(ya?ml|json)$
  # A workload is judged with its Services and budgets, which a commit may not have changed.
  pass_filenames: false
