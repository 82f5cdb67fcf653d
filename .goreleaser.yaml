# `make dist` runs this through hack/dist, which also renders the krew manifest.
version: 2
project_name: kubectl-vmdrain

builds:
  - main: ./cmd/kubectl-vmdrain
    binary: kubectl-vmdrain
    # hack/dist reads and narrows this list: keep it on one line.
    targets: [linux_amd64, linux_arm64, linux_s390x, darwin_amd64, darwin_arm64, windows_amd64, windows_arm64]
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version=v{{ .Version }}"]

archives:
  - name_template: "{{ .ProjectName }}_v{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files: [LICENSE]

checksum:
  name_template: checksums.txt
  algorithm: sha256

snapshot:
  version_template: "{{ .Env.VERSION }}"
