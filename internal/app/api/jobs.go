package api

import (
	"strconv"

	"github.com/deepmount/deepmount/backends/shell"
)

// JobList is the answer of GET /v1/jobs.
type JobList struct {
	Jobs []shell.Job `json:"jobs"`
}

var jobRoutes = []route{
	{pattern: "GET /v1/jobs", serve: listJobs, parameters: noParameters},
	{pattern: "DELETE /v1/jobs/{id}", serve: stopJob, parameters: noParameters},
}

func listJobs(c *call) (any, error) {
	jobs, err := c.workspace.Jobs()
	return JobList{jobs}, err
}

func stopJob(c *call) (any, error) {
	text := c.request.PathValue("id")
	id, err := strconv.Atoi(text)
	if err != nil {
		return nil, invalid("%q is no job's ID: give a number that GET /v1/jobs lists", text)
	}
	return struct{}{}, c.workspace.StopJob(id)
}
