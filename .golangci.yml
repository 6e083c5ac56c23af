version: "2"

run:
  build-tags:
    - realcluster
    - bench

linters:
  default: standard
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
