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
    files: [LICENSE, README.md, docs/*]

snapshot:
  version_template: "{{.Version}}-{{.ShortCommit}}"

changelog:
  disable: true
