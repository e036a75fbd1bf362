version: "2"

run:
  build-tags: [bench, soak, dist]
  timeout: 20m

linters:
  default: standard
  enable: [depguard, errorlint, misspell, nolintlint, unconvert]
  exclusions:
    presets: [std-error-handling]
  settings:
    errorlint:
      errorf: false
    # Imports run downward only: see docs/architecture.md.
    depguard:
      rules:
        go-fuse:
          files: ["!**/fusefs/**", "!**/test/**"]
          deny:
            - {pkg: github.com/hanwen/go-fuse, desc: only fusefs speaks FUSE}
        contract:
          files: ["${base-path}/backends/*.go"]
          allow: [$gostd]
        below-cli:
          files: ["!${base-path}/main.go", "!**/internal/cli/**", "!$test"]
          deny:
            - {pkg: github.com/deepmount/deepmount/internal/cli$, desc: nothing but main is above the CLI}
        below-mount:
          files: ["!${base-path}/main.go", "!**/internal/cli/**", "!**/internal/server/**", "!**/internal/inspector/**", "!**/test/**", "!**/examples/**", "!$test"]
          deny:
            - {pkg: github.com/deepmount/deepmount/internal/server, desc: the API is above mount}
            - {pkg: github.com/deepmount/deepmount/mount$, desc: only the API and the CLI are above mount}
        doors:
          files: ["${base-path}/backends/**", "${base-path}/router/**", "${base-path}/fusefs/**", "${base-path}/tools/**", "!$test"]
          deny:
            - {pkg: github.com/deepmount/deepmount/fusefs, desc: mount joins the doors and the router}
            - {pkg: github.com/deepmount/deepmount/tools, desc: mount joins the doors and the router}
            - {pkg: github.com/deepmount/deepmount/router, desc: mount joins the doors and the router}

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
