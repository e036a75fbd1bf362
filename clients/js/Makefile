ROOT := $(abspath ../..)

.PHONY: test lint build daemon

test: lint daemon
	node --import tsx --test --test-concurrency=1 --test-timeout=300000 --test-reporter=spec test/*.test.ts

# The tests import the package by its name, as users do, so they need the build.
lint: build
	npx eslint .
	npx prettier --check src test
	npx tsc

build: node_modules
	npm run --silent build

ifndef DEEPMOUNT_BIN
export DEEPMOUNT_BIN := $(ROOT)/deepmount
daemon:
	cd $(ROOT) && go build -o deepmount .
endif

node_modules: package-lock.json
	npm ci --no-audit --no-fund --ignore-scripts --loglevel=error
	touch $@
