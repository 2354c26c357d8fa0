- id: mllint
  name: mllint
  description: Find the bugs in ML training code that raise no exception.
  entry: python -m mllint --force-exclude
  language: python
  types_or: [python, jupyter]
  # One call sees every file, so a finding in a shared module is shown once. It uses all cores itself.
  require_serial: true
