package compat

import (
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestPythonClient(t *testing.T) {
	const script = "PYTHONPATH=clients/python/src .cache/clients-python/bin/python -B test/compat/python_facts.py"
	checkFacts(t, "python.txt", lines(harness.Sh(t, harness.Root(t), script).OK(t)))
}

func TestTypeScriptClient(t *testing.T) {
	const script = "node test/compat/typescript-facts.mjs"
	checkFacts(t, "typescript.txt", lines(harness.Sh(t, harness.Root(t), script).OK(t)))
}
