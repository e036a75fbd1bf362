version: "2"

run:
  build-tags: [bench, soak, dist]
  timeout: 20m

linters:
  default: standard
  enable: [depguard, errorlint, misspell, nolintlint, unconvert]
  exclusions:
    presets: [std-error-handling]
    rules:
      # These names are deprecated for other modules. Ours are joined by them.
      - {linters: [staticcheck], text: "SA1019: .* exported only for wiring"}
  settings:
    errorlint:
      errorf: false
    # Imports run downward only: see docs/architecture.md.
    depguard:
      rules:
        go-fuse:
          files: ["!**/fusefs/**", "!${base-path}/test/**"]
          deny:
            - {pkg: github.com/hanwen/go-fuse, desc: only fusefs speaks FUSE}
        test-support:
          files: ["!${base-path}/test/**", "!${base-path}/internal/testkit/**", "!${base-path}/backends/backendtest/**", "!$test"]
          deny:
            - {pkg: github.com/deepmount/deepmount/internal/testkit, desc: test support stays out of the binary}
            - {pkg: github.com/deepmount/deepmount/backends/backendtest, desc: test support stays out of the binary}
        below-cli:
          files: ["!${base-path}/main.go", "!$test"]
          deny:
            - {pkg: github.com/deepmount/deepmount/internal/app/cli, desc: only main is above the CLI}
        below-app:
          files: ["!${base-path}/main.go", "!${base-path}/internal/app/**", "!${base-path}/test/**", "!$test"]
          deny:
            - {pkg: github.com/deepmount/deepmount/internal/app, desc: app is above mount}
        below-mount:
          files: ["${base-path}/backends/**", "${base-path}/router/**", "${base-path}/fusefs/**", "${base-path}/tools/**", "!$test"]
          deny:
            - {pkg: github.com/deepmount/deepmount/mount, desc: mount joins the doors and the router}
            - {pkg: github.com/deepmount/deepmount/fusefs, desc: mount joins the doors and the router}
            - {pkg: github.com/deepmount/deepmount/tools, desc: mount joins the doors and the router}
            - {pkg: github.com/deepmount/deepmount/router, desc: mount joins the doors and the router}
        host:
          files: ["${base-path}/internal/host/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/deepmount/deepmount/, desc: host is below the stores}]
          allow: [github.com/deepmount/deepmount/internal/host, github.com/deepmount/deepmount/internal/tree, github.com/deepmount/deepmount/internal/format, github.com/deepmount/deepmount/backends$]
        tree:
          files: ["${base-path}/internal/tree/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/deepmount/deepmount/, desc: tree knows only the contract}]
          allow: [github.com/deepmount/deepmount/internal/tree, github.com/deepmount/deepmount/internal/format, github.com/deepmount/deepmount/backends$]
        format:
          files: ["${base-path}/internal/format/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/deepmount/deepmount/, desc: format takes text and gives text}]
          allow: [github.com/deepmount/deepmount/internal/format, github.com/deepmount/deepmount/backends$]
        contract:
          files: ["${base-path}/backends/*.go"]
          allow: [$gostd]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
