# The tests mount, change user and install Debian packages, so they run as root.

BIN := $(CURDIR)/.cache/bin
GO_TEST := go test -count=1
UNIT = $(shell go list -f '{{if or .TestGoFiles .XTestGoFiles}}.{{slice .ImportPath (len .Module.Path)}}{{end}}' ./... | grep -v '^./test/')
export DEEPMOUNT_BIN := $(BIN)/deepmount

.NOTPARALLEL:
.PHONY: build setup binary lint test test-unit test-mount test-clients test-dist bench soak docs dist

build:
	CGO_ENABLED=0 go build -o deepmount .

setup:
	test/setup.sh

binary:
	CGO_ENABLED=0 go build -o $(DEEPMOUNT_BIN) .

test: setup lint test-unit test-mount test-clients test-dist

lint:
	go vet -tags bench,soak,dist ./...
	GOOS=darwin GOARCH=arm64 go build -o /dev/null .
	go mod tidy -diff
	$(BIN)/golangci-lint run
	npm --prefix test/inspector run --silent lint

test-unit:
	$(GO_TEST) -race -timeout 20m $(UNIT)

# The daemon itself runs under the race detector. Each package has a mount namespace
# of its own, since the sandboxes of one would hold on to the mounts of another.
test-mount:
	go build -race -o $(BIN)/deepmount-race .
	DEEPMOUNT_BIN=$(BIN)/deepmount-race GORACE=atexit_sleep_ms=0 $(GO_TEST) -p 2 -exec 'unshare --mount' -timeout 30m ./test/...

test-clients: binary
	$(MAKE) -C clients/python test
	$(MAKE) -C clients/js test

test-dist:
	env -u DEEPMOUNT_BIN $(GO_TEST) -timeout 30m -tags dist ./test/dist

bench: setup binary
	$(GO_TEST) -p 1 -timeout 2h -tags bench -run '^TestBench' -v ./test/...
	$(MAKE) -C clients/python bench

soak: binary
	test/setup.sh firefox-esr
	$(GO_TEST) -p 1 -timeout 4h -tags soak -run '^TestSoak' -v ./test/... ./backends/bolt

docs:
	$(GO_TEST) ./internal/app/cli -run TestReference -update

dist:
	packaging/dist.sh
