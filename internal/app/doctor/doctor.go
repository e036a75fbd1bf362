// Package doctor checks that this machine can mount workspaces and sandbox
// commands, and says how to mend what it cannot.
package doctor

// Status is the outcome of a check.
type Status string

// The statuses.
const (
	OK      Status = "ok"
	Note    Status = "note" // only an option that few need is unavailable
	Problem Status = "problem"
)

// Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Report is the result of all checks.
type Report struct {
	// OK is false if any finding is a problem.
	OK     bool      `json:"ok"`
	Checks []Finding `json:"checks"`
}

type check struct {
	name string
	run  func() (status Status, detail, fix string)
}

// Run makes every check, as the present user. It tries a mount on dir, or if that
// is "", in the working directory.
func Run(dir string) Report {
	report := Report{OK: true}
	for _, c := range checks(dir) {
		status, detail, fix := c.run()
		report.Checks = append(report.Checks, Finding{c.name, status, detail, fix})
		report.OK = report.OK && status != Problem
	}
	return report
}

const serveInstead = "deepmount serve gives the tools without a mount"
