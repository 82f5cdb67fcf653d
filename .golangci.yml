version: "2"

run:
  tests: true
  # Wait for another run on the same machine instead of failing.
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gochecknoinits
    - gocritic
    - godox
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/vmdrain/kubectl-vmdrain

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
