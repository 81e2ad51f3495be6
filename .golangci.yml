version: "2"
run:
  timeout: 30m
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/holdfast-csi/holdfast]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, forbidigo, gocritic, gosec, misspell, nilerr, nolintlint, revive, unconvert, unparam]
  settings:
    depguard:
      rules:
        # The gate and the stored formats stay free of clients.
        pure:
          files: ["**/pkg/internal/gate/*.go", "**/pkg/api/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, k8s.io/apimachinery/pkg/types, k8s.io/apimachinery/pkg/apis/meta/v1, github.com/holdfast-csi/holdfast/pkg/api]
        # Decisions have no client and no clock.
        deciding:
          files: ["**/pkg/internal/model/*.go", "**/pkg/internal/plan/*.go", "**/pkg/internal/nodes/*.go", "**/pkg/internal/podrestart/*.go", "**/pkg/internal/backoff/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - golang.org/x/time/rate
            - k8s.io/apimachinery/pkg/types
            - k8s.io/apimachinery/pkg/util/sets
            - github.com/holdfast-csi/holdfast/pkg/api
            - github.com/holdfast-csi/holdfast/pkg/internal/backoff
            - github.com/holdfast-csi/holdfast/pkg/internal/gate
            - github.com/holdfast-csi/holdfast/pkg/internal/model
            - github.com/holdfast-csi/holdfast/pkg/internal/nodes
            - github.com/holdfast-csi/holdfast/pkg/internal/podrestart
            - github.com/holdfast-csi/holdfast/pkg/internal/text
            - github.com/holdfast-csi/holdfast/pkg/internal/volume
        inward:
          files: ["**/pkg/internal/**"]
          deny:
            - {pkg: github.com/holdfast-csi/holdfast/pkg/sidecar, desc: imports point away from the wiring}
            - {pkg: github.com/holdfast-csi/holdfast/pkg/plugin, desc: imports point away from the wiring}
    forbidigo:
      forbid:
        - {pattern: '\.ControllerUnpublishVolume$', msg: only backend.Driver.Unpublish may detach}
        - {pattern: '^time\.(Now|Since|Until|Sleep|After)$', msg: a decision is given its time}
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: 'pkg/internal/backend/driver.go|^test/(contract|simdriver)/', text: may detach}
      - {path-except: 'pkg/internal/(gate|model|plan|nodes|podrestart|backoff)/', text: is given its time}
      - {path: '_test\.go$', text: is given its time}
      # Migrated in-tree volumes are supported, and their fields are deprecated.
      - {path: '_test\.go$', linters: [staticcheck], text: 'SA1019: .*(AWSElasticBlockStore|GCEPersistentDisk) is deprecated'}
      # A list of constants is explained by its type.
      - {linters: [revive], text: 'exported const .* should (have comment|be of the form)'}
      # The harness starts programs, reads their files and rolls dice by design.
      - {path: '^(pkg/)?test/|_test\.go$', linters: [gosec]}
