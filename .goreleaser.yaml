version: 2
project_name: allclear

builds:
  - id: allclear
    main: ./cmd/allclear
    binary: allclear
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.release={{.Version}}"]
    targets: [linux_amd64, linux_arm64, darwin_arm64, windows_amd64]
  - id: allclear-hook
    main: ./cmd/allclear-hook
    binary: allclear-hook
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: [-s -w]
    targets: [linux_amd64, linux_arm64]

archives:
  - formats: [tar.gz]
    format_overrides: [{goos: windows, formats: [zip]}]
    # The hook runs in containers, so only the Linux archives have it.
    allow_different_binary_count: true
    files: [LICENSE, README.md, docs/**/*]
  # krew takes an archive with one program.
  - id: plugin
    ids: [allclear]
    name_template: "kubectl-allclear_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    formats: [tar.gz]
    format_overrides: [{goos: windows, formats: [zip]}]
    files: [LICENSE]

krews:
  - name: allclear
    ids: [plugin]
    homepage: https://github.com/allclear-io/allclear
    url_template: "https://github.com/allclear-io/allclear/releases/download/{{ .Tag }}/{{ .ArtifactName }}"
    short_description: Drain nodes, and know when it is really over
    description: Drains nodes and workloads, and says complete only once each pod is proven stopped.
    repository: {owner: allclear-io, name: allclear}
    skip_upload: true

snapshot:
  version_template: "{{.Version}}-{{.ShortCommit}}"

changelog:
  disable: true
