package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/spec"
)

const logPage = 1000

func logCommand() command {
	return command{
		name: "log", args: "[PATH]", maxArgs: 1,
		summary: "Show who changed what, step by step",
		about: `A step is a tool call, a command with all that its processes changed, or a burst
of work by another process. The newest comes last. With PATH, only the steps
that changed or named that file or directory are shown. A TIME is an age such as
10m, a time of day such as 14:30, a date, or a date and time.`,
		examples: "deepmount log\ndeepmount log --changed /src/main.py\ndeepmount log --step 12\ndeepmount log --follow --tool execute",
		setup: func(flags *pflag.FlagSet) runFunc {
			l := &logger{query: url.Values{}}
			flags.IntVarP(&l.limit, "limit", "n", 50, "show the latest `N` steps; 0 shows all")
			follow := flags.BoolP("follow", "f", false, "go on showing steps as they happen")
			step := flags.Uint64("step", 0, "show step `N` in full: its arguments, output and every change")
			changed := flags.Bool("changed", false, "only steps that changed something")
			l.addFilters(flags)
			find, asJSON := addWorkspaceFlag(flags), addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) (err error) {
				switch {
				case l.limit < 0:
					return usagef("--limit is %d: give a number of steps, or 0 for all", l.limit)
				case l.query.Has("kind") && !slices.Contains(api.StepKinds, l.query.Get("kind")):
					return usagef("--kind is %q: give one of %s", l.query.Get("kind"), strings.Join(api.StepKinds, ", "))
				case flags.Changed("step") && (*follow || *changed || len(args)+len(l.query) > 0):
					return usagef("--step shows one step, and takes no PATH, filter or --follow")
				}
				l.client, err = find()
				if err != nil {
					return err
				}
				l.env, l.asJSON = e, *asJSON
				if flags.Changed("step") {
					return l.showOne(ctx, *step)
				}
				l.query.Set("changed", strconv.FormatBool(*changed))
				if len(args) > 0 {
					path, _ := workspacePath(l.client, args[0])
					l.query.Set("path", path)
				}
				return l.show(ctx, *follow)
			}
		},
	}
}

type logger struct {
	*env
	client *api.Client
	query  url.Values
	limit  int
	asJSON bool
}

func (l *logger) addFilters(flags *pflag.FlagSet) {
	text := func(name, usage string) {
		wordFlag(flags, name, usage, func(value string) error { l.query.Set(name, value); return nil })
	}
	moment := func(name, usage string) {
		wordFlag(flags, name, usage, func(value string) error {
			t, err := parseMoment(value, time.Now())
			l.query.Set(name, t.Format(time.RFC3339Nano))
			return err
		})
	}
	moment("since", "only steps from this `TIME` on")
	moment("until", "only steps up to this `TIME`")
	flags.Func("thread", "only the calls of the thread with this `ID`", func(id string) error { l.query.Set("thread", id); return nil })
	text("tool", "only the calls of the tool with this `NAME`")
	text("kind", "only this `KIND`: "+strings.Join(api.StepKinds, ", "))
}

func parseMoment(text string, now time.Time) (time.Time, error) {
	if age, err := spec.ParseAge(text); err == nil {
		return now.Add(-age), nil
	}
	for _, dated := range []string{text, now.Format(time.DateOnly) + " " + text} {
		for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
			if t, err := time.ParseInLocation(layout, dated, now.Location()); err == nil {
				return t, nil
			}
		}
	}
	return time.Time{}, errors.New(`write it like 10m, 14:30, 2026-01-31 or "2026-01-31 14:30"`)
}

// latest returns the steps to show, oldest first, and whether there are earlier ones.
func (l *logger) latest(ctx context.Context) (steps []history.Step, more bool, err error) {
	query := maps.Clone(l.query)
	more = true
	for more && (l.limit == 0 || len(steps) < l.limit) {
		query.Set("limit", strconv.Itoa(min(logPage, cmp.Or(l.limit, len(steps)+logPage)-len(steps))))
		if len(steps) > 0 {
			query.Set("before", fmt.Sprint(steps[len(steps)-1].ID))
		}
		var page api.StepPage
		if err := l.client.Call(ctx, http.MethodGet, "/v1/history/steps?"+query.Encode(), nil, &page); err != nil {
			return nil, false, err
		}
		steps, more = append(steps, page.Steps...), page.More
	}
	slices.Reverse(steps)
	return steps, more, nil
}

func (l *logger) show(ctx context.Context, follow bool) error {
	steps, more, err := l.latest(ctx)
	switch {
	case err != nil:
		return err
	case follow:
		l.query.Set("after", "0")
		if len(steps) > 0 {
			l.query.Set("after", fmt.Sprint(steps[0].ID-1))
		}
		return l.follow(ctx)
	case l.asJSON:
	case more:
		fmt.Fprintln(l.stderr, "There are earlier steps: --limit 0 shows all.")
	case len(steps) == 0:
		fmt.Fprintln(l.stderr, "No steps.")
	}
	for i := range steps {
		if err := l.print(&steps[i]); err != nil {
			return err
		}
	}
	return nil
}

func (l *logger) follow(ctx context.Context) error {
	body, err := openStream(ctx, l.client, "/v1/history/follow", l.query)
	if err != nil {
		return err
	}
	defer body.Close()
	announced := map[uint64]bool{}
	for decoder := json.NewDecoder(body); ; {
		var step history.Step
		if err := decoder.Decode(&step); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && l.client.Socket == "" {
			return fmt.Errorf("the workspace stopped answering, or its --listen-timeout has passed: %w", err)
		} else if err != nil {
			return fmt.Errorf("the workspace stopped answering: %w", err)
		}
		// People get a command when it starts and ends, and other steps when they end.
		if step.Running && !l.asJSON && (step.Command == "" || announced[step.ID]) {
			continue
		}
		announced[step.ID] = true
		if !step.Running {
			delete(announced, step.ID)
		}
		if err := l.print(&step); err != nil {
			return err
		}
	}
}

func (l *logger) print(step *history.Step) error {
	if l.asJSON {
		return printSafeJSON(l.stdout, step)
	}
	_, err := io.WriteString(l.stdout, formatStep(step, !l.query.Has("path")))
	return err
}

func (l *logger) showOne(ctx context.Context, id uint64) error {
	var step history.Step
	for changes := []history.Change(nil); len(changes)%logPage == 0; {
		step = history.Step{}
		path := fmt.Sprintf("/v1/history/steps/%d?offset=%d&limit=%d", id, len(changes), logPage)
		if err := l.client.Call(ctx, http.MethodGet, path, nil, &step); err != nil {
			return err
		}
		last := len(step.Changes) == 0
		changes = append(changes, step.Changes...)
		step.Changes = changes
		if last {
			break
		}
	}
	if l.asJSON {
		return printSafeJSON(l.stdout, step)
	}
	_, err := io.WriteString(l.stdout, formatStep(&step, true)+formatDetails(&step))
	return err
}
