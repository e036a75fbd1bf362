package api

import (
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/deepmount/deepmount/internal/host/process"
)

// fragments holds one part of the OpenAPI description for each area of the API.
//
//go:embed openapi/*.json
var fragments embed.FS

// description is an OpenAPI document, or a fragment of one.
type description struct {
	OpenAPI string            `json:"openapi"`
	Info    map[string]string `json:"info"`
	// Security has the choices: nothing on the socket, and a token over TCP.
	Security []map[string][]string `json:"security"`
	// Paths is by path and method, Components by kind and name.
	Paths      table `json:"paths"`
	Components table `json:"components"`
}

type table map[string]map[string]json.RawMessage

func (t table) add(more table) error {
	for outer, row := range more {
		if t[outer] == nil {
			t[outer] = map[string]json.RawMessage{}
		}
		for inner, value := range row {
			if t[outer][inner] != nil {
				return fmt.Errorf("%s %s is described twice", outer, inner)
			}
			t[outer][inner] = value
		}
	}
	return nil
}

func (d description) add(file string) error {
	data, err := fragments.ReadFile(file)
	if err != nil {
		return err
	}
	var part description
	if err := json.Unmarshal(data, &part); err != nil {
		return err
	}
	return errors.Join(d.Paths.add(part.Paths), d.Components.add(part.Components))
}

var describe = sync.OnceValues(func() (description, error) {
	whole := description{OpenAPI: "3.1.0", Paths: table{}, Components: table{}, Info: map[string]string{
		"title": "deepmount", "version": process.Version,
		"description": "The API of one daemon, on the Unix socket that `deepmount status --json` names, and at its URL if it has --listen.",
	}, Security: []map[string][]string{{}, {"Token": {}}}}
	files, err := fs.Glob(fragments, "openapi/*")
	for _, file := range files {
		if err := whole.add(file); err != nil {
			return whole, fmt.Errorf("%s: %w", file, err)
		}
	}
	return whole, err
})
