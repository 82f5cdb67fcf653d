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
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gochecknoinits
    - gocognit
    - gocritic
    - godox
    - lll
    - misspell
    - nakedret
    - nestif
    - nilerr
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      # Imports point down the table of packages in CONTRIBUTING.md. Each layer is denied
      # the whole module, and then allowed what it may use of the layers below it.
      rules:
        api:
          list-mode: lax
          files: ["**/pkg/drain/**", "**/pkg/migrate/**", "!$test"]
          deny: &module [{pkg: github.com/vmdrain/kubectl-vmdrain/, desc: imports point down the layers}]
          allow:
            - github.com/vmdrain/kubectl-vmdrain/internal/engine
            - github.com/vmdrain/kubectl-vmdrain/internal/plan$
            - github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan
            - github.com/vmdrain/kubectl-vmdrain/internal/kube
            - github.com/vmdrain/kubectl-vmdrain/pkg/report
        cli:
          list-mode: lax
          files: ["**/internal/cli/**", "!$test"]
          deny: *module
          allow:
            - github.com/vmdrain/kubectl-vmdrain/internal/command
            - github.com/vmdrain/kubectl-vmdrain/internal/render
            - github.com/vmdrain/kubectl-vmdrain/internal/engine
            - github.com/vmdrain/kubectl-vmdrain/internal/plan$
            - github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan
            - github.com/vmdrain/kubectl-vmdrain/internal/kube
            - github.com/vmdrain/kubectl-vmdrain/internal/remedy
            - github.com/vmdrain/kubectl-vmdrain/internal/text
            - github.com/vmdrain/kubectl-vmdrain/pkg/report
        render:
          list-mode: lax
          files: ["**/internal/render/**", "!$test"]
          deny: *module
          allow:
            - github.com/vmdrain/kubectl-vmdrain/internal/remedy
            - github.com/vmdrain/kubectl-vmdrain/internal/text
            - github.com/vmdrain/kubectl-vmdrain/pkg/report
        engine:
          list-mode: lax
          files: ["**/internal/engine/**", "!$test"]
          deny: *module
          allow:
            - github.com/vmdrain/kubectl-vmdrain/internal/engine/
            - github.com/vmdrain/kubectl-vmdrain/internal/act
            - github.com/vmdrain/kubectl-vmdrain/internal/reconcile
            - github.com/vmdrain/kubectl-vmdrain/internal/plan
            - github.com/vmdrain/kubectl-vmdrain/internal/source
            - github.com/vmdrain/kubectl-vmdrain/internal/undo
            - github.com/vmdrain/kubectl-vmdrain/internal/cluster
            - github.com/vmdrain/kubectl-vmdrain/internal/kube
            - github.com/vmdrain/kubectl-vmdrain/internal/remedy
            - github.com/vmdrain/kubectl-vmdrain/internal/text
            - github.com/vmdrain/kubectl-vmdrain/pkg/report
        act:
          list-mode: lax
          files: ["**/internal/act/**", "!$test"]
          deny: *module
          allow:
            - github.com/vmdrain/kubectl-vmdrain/internal/reconcile
            - github.com/vmdrain/kubectl-vmdrain/internal/plan
            - github.com/vmdrain/kubectl-vmdrain/internal/undo
            - github.com/vmdrain/kubectl-vmdrain/internal/cluster
            - github.com/vmdrain/kubectl-vmdrain/internal/kube
            - github.com/vmdrain/kubectl-vmdrain/internal/remedy
            - github.com/vmdrain/kubectl-vmdrain/internal/text
            - github.com/vmdrain/kubectl-vmdrain/pkg/report
        reconcile:
          list-mode: lax
          files: ["**/internal/reconcile/**", "!$test"]
          deny: *module
          allow:
            - github.com/vmdrain/kubectl-vmdrain/internal/plan
            - github.com/vmdrain/kubectl-vmdrain/internal/cluster
            - github.com/vmdrain/kubectl-vmdrain/internal/kube
            - github.com/vmdrain/kubectl-vmdrain/internal/remedy
            - github.com/vmdrain/kubectl-vmdrain/internal/text
            - github.com/vmdrain/kubectl-vmdrain/pkg/report
        plan:
          list-mode: lax
          files: ["**/internal/plan/**", "!**/internal/plan/plantest/**", "!$test"]
          deny: *module
          allow:
            - github.com/vmdrain/kubectl-vmdrain/internal/plan
            - github.com/vmdrain/kubectl-vmdrain/internal/undo
            - github.com/vmdrain/kubectl-vmdrain/internal/cluster
            - github.com/vmdrain/kubectl-vmdrain/internal/remedy
            - github.com/vmdrain/kubectl-vmdrain/internal/text
            - github.com/vmdrain/kubectl-vmdrain/pkg/report
        source:
          list-mode: lax
          files: ["**/internal/source/**", "!$test"]
          deny: *module
          allow:
            - github.com/vmdrain/kubectl-vmdrain/internal/cluster
            - github.com/vmdrain/kubectl-vmdrain/internal/kube
            - github.com/vmdrain/kubectl-vmdrain/internal/text
        undo:
          list-mode: lax
          files: ["**/internal/undo/**", "!$test"]
          deny: *module
          allow:
            - github.com/vmdrain/kubectl-vmdrain/internal/cluster
            - github.com/vmdrain/kubectl-vmdrain/internal/remedy
            - github.com/vmdrain/kubectl-vmdrain/pkg/report
        base:
          list-mode: lax
          files: ["**/internal/cluster/**", "**/internal/command/**", "**/internal/kube/**", "**/internal/text/**", "**/internal/remedy/**", "**/pkg/report/**", "!$test"]
          deny: *module
          allow:
            - github.com/vmdrain/kubectl-vmdrain/internal/cluster
            - github.com/vmdrain/kubectl-vmdrain/internal/text
            - github.com/vmdrain/kubectl-vmdrain/pkg/report
    # test/style has the rules of plain code for which there is no linter.
    gocognit:
      min-complexity: 30
    lll:
      line-length: 120
      tab-width: 4
    nakedret:
      max-func-lines: 0
    nestif:
      min-complexity: 5
  exclusions:
    rules:
      # A test's loops over its tables count as complexity.
      - path: _test\.go$
        linters: [gocognit]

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
