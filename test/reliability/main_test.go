//go:build linux

// Package reliability_test checks the promises under load, crashes and faults.
// Each check is quick here, and long under the soak tag.
package reliability_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var check = harness.Check

type args map[string]any

// call calls a tool, and decodes its result into out unless that is nil.
func call(api *http.Client, tool string, in args, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	response, err := api.Post("http://deepmount/v1/tools/"+tool, "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var raw json.RawMessage
	var failure struct{ Error string }
	if err := errors.Join(json.NewDecoder(response.Body).Decode(&raw), json.Unmarshal(raw, &failure)); err != nil {
		return err
	}
	if failure.Error != "" {
		return errors.New(failure.Error)
	}
	if out == nil {
		return nil
	}
	return json.Unmarshal(raw, out)
}
