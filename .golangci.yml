version: "2"

run:
  build-tags:
    - realcluster
    - karpenter
    - bench
    - mutants

linters:
  default: standard
  enable:
    - depguard
  settings:
    # Imports point one way. Each layer names what it may import of this module, and no layer a NATS or cluster client.
    depguard:
      rules:
        events:
          list-mode: lax
          files: ["${config-path}/events/*.go", "!$test"]
          deny: &outward
            - {pkg: github.com/allclear-io/allclear, desc: imports point towards events}
            - {pkg: github.com/nats-io, desc: the core reaches the store through a port}
            - {pkg: github.com/hashicorp, desc: the core reaches a cluster through a port}
            - {pkg: k8s.io, desc: the core reaches a cluster through a port}
        fsm:
          list-mode: lax
          files: ["${config-path}/fsm/*.go", "!$test"]
          deny: *outward
          allow:
            - github.com/allclear-io/allclear/events$
        projectors:
          list-mode: lax
          files: ["${config-path}/projectors/*.go", "!$test"]
          deny: *outward
          allow:
            - github.com/allclear-io/allclear/events$
            - github.com/allclear-io/allclear/fsm$
        port:
          list-mode: lax
          files: ["${config-path}/internal/core/port/*.go", "${config-path}/internal/core/wire/*.go", "${config-path}/internal/core/pace/*.go", "!$test"]
          deny: *outward
          allow:
            - github.com/allclear-io/allclear/events$
            - github.com/allclear-io/allclear/fsm$
            - github.com/allclear-io/allclear/projectors$
            - github.com/allclear-io/allclear/internal/core/wire$
            - github.com/allclear-io/allclear/internal/text/when$
        journal:
          list-mode: lax
          files: ["${config-path}/internal/core/journal/*.go", "!$test"]
          deny: *outward
          allow:
            - github.com/allclear-io/allclear/events$
            - github.com/allclear-io/allclear/fsm$
            - github.com/allclear-io/allclear/projectors$
            - github.com/allclear-io/allclear/internal/core/wire$
            - github.com/allclear-io/allclear/internal/core/port$
            - github.com/allclear-io/allclear/internal/core/pace$
        runners:
          list-mode: lax
          files: ["${config-path}/internal/drivers/engine/*.go", "${config-path}/internal/drivers/roll/*.go", "${config-path}/internal/drivers/project/*.go", "!$test"]
          deny: *outward
          allow:
            - github.com/allclear-io/allclear/events$
            - github.com/allclear-io/allclear/fsm$
            - github.com/allclear-io/allclear/projectors$
            - github.com/allclear-io/allclear/internal/core/wire$
            - github.com/allclear-io/allclear/internal/core/port$
            - github.com/allclear-io/allclear/internal/core/pace$
            - github.com/allclear-io/allclear/internal/core/journal$
        archive:
          list-mode: lax
          files: ["${config-path}/internal/store/archive/*.go", "!$test"]
          deny: *outward
          allow:
            - github.com/allclear-io/allclear/events$
            - github.com/allclear-io/allclear/fsm$
            - github.com/allclear-io/allclear/projectors$
            - github.com/allclear-io/allclear/internal/core/wire$
            - github.com/allclear-io/allclear/internal/core/port$
            - github.com/allclear-io/allclear/internal/core/pace$
            - github.com/allclear-io/allclear/internal/core/journal$
            - github.com/allclear-io/allclear/internal/drivers/project$
        adapters:
          list-mode: lax
          files: ["${config-path}/adapters/**.go", "!$test"]
          deny:
            - {pkg: github.com/allclear-io/allclear/internal/drivers/engine, desc: an adapter reaches the engine through a port}
            - {pkg: github.com/allclear-io/allclear/internal/service$, desc: an adapter reaches the engine through a port}
            - {pkg: github.com/allclear-io/allclear/internal/drivers/roll, desc: an adapter reaches the engine through a port}
        service:
          list-mode: lax
          files: ["${config-path}/internal/service/**.go", "!$test"]
          deny:
            - {pkg: github.com/allclear-io/allclear/adapters, desc: only cmd and adapters/client and testharness wire both sides}
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
