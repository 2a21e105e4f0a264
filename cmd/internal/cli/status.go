package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"rouse/cmd/internal/health"
	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/model/api"
)

// appStatus is an app with its machines.
type appStatus struct {
	api.App
	api.AppHealth
	Machines     []api.Machine     `json:"machines"`
	Certificates []api.Certificate `json:"certificates,omitempty"`
	// judged has the verdict on each of Machines.
	judged []api.MachineStatus
}

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status [APP]",
		Short:   "Show an app and its machines, or every app",
		Example: "  rouse status hello\n  rouse status --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			statuses, err := chosenStatuses(cmd, c, args)
			if err != nil {
				return err
			}
			return show(cmd, statuses, func(w io.Writer) { writeStatuses(w, statuses) })
		}),
	}
	addAppFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

// chosenStatuses returns the chosen app, or every app if none is chosen.
func chosenStatuses(cmd *cobra.Command, c *client.Client, args []string) ([]appStatus, error) {
	name, err := chosenApp(cmd, args)
	if err != nil {
		return nil, err
	}
	return fetchStatuses(cmd.Context(), c, name)
}

func fetchStatuses(ctx context.Context, c *client.Client, name string) (statuses []appStatus, err error) {
	apps := make([]api.App, 1)
	if name == "" {
		apps, err = c.Apps(ctx)
	} else {
		apps[0], err = c.App(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	certificates, err := c.Certificates(ctx, name)
	if err != nil {
		return nil, err
	}
	byApp := map[string][]api.Certificate{}
	for _, certificate := range certificates {
		byApp[certificate.App] = append(byApp[certificate.App], certificate)
	}
	statuses = make([]appStatus, len(apps))
	for i, app := range apps {
		statuses[i].App = app
		statuses[i].Certificates = slices.Concat(byApp[app.Name], byApp[""])
		statuses[i].Machines, err = c.Machines(ctx, app.Name)
		if err != nil {
			return nil, err
		}
		statuses[i].judge(time.Now())
	}
	return statuses, nil
}

// judge needs nothing of the node but the app's machines and certificates, so it works with every release.
func (s *appStatus) judge(now time.Time) {
	for _, m := range s.Machines {
		s.judged = append(s.judged, health.OfMachine(s.Name, m, now))
	}
	s.AppHealth = health.OfApp(s.judged, s.Certificates)
}

func writeStatuses(w io.Writer, statuses []appStatus) {
	if len(statuses) == 0 {
		fmt.Fprintln(w, "There are no apps. Deploy one with `rouse deploy`.")
	}
	writeProblems(w, statuses)
	for i, status := range statuses {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "%s  %s  (%s)\n", status.Name, addressesOf(status.App), status.Summary)
		writeMachines(w, []appStatus{status}, false)
		for i, m := range status.judged {
			if m.Mirror != "" {
				fmt.Fprintf(w, "Mirror of volume %s: %s\n", status.Machines[i].Volume.ID, m.Mirror)
			}
			if m.Snapshot != "" {
				fmt.Fprintf(w, "Last snapshot of volume %s: %s\n", status.Machines[i].Volume.ID, m.Snapshot)
			}
		}
		if len(status.Certificates) > 0 {
			writeCertificates(w, status.Certificates)
		}
	}
}

// writeProblems lists a problem that several apps share, such as a wildcard certificate's, only once.
func writeProblems(w io.Writer, statuses []appStatus) {
	var rows [][]string
	rowOf := map[string]int{}
	for _, status := range statuses {
		for _, problem := range status.Problems {
			if row, listed := rowOf[problem]; listed {
				rows[row][0] = "(all)"
				continue
			}
			rowOf[problem] = len(rows)
			rows = append(rows, []string{status.Name, problem})
		}
	}
	if len(rows) > 0 {
		plaintext.WriteTable(w, slices.Insert(rows, 0, []string{"APP", "PROBLEM"}))
		fmt.Fprintln(w)
	}
}

// writeMachines has the columns for usage only if some host has reported any.
func writeMachines(w io.Writer, statuses []appStatus, withApp bool) {
	withUsage := slices.ContainsFunc(statuses, func(status appStatus) bool {
		return slices.ContainsFunc(status.judged, func(m api.MachineStatus) bool { return m.Usage != nil })
	})
	var rows [][]string
	addRow := func(app string, cells []string, usage *api.UsageText, health string) {
		if withApp {
			cells = slices.Insert(cells, 0, app)
		}
		if withUsage {
			cells = append(cells, usage.Memory, usage.CPU, usage.Restarts, usage.Volume)
		}
		rows = append(rows, append(cells, health))
	}
	usageHeadings := &api.UsageText{Memory: "MEMORY", CPU: "CPU", Restarts: "RESTARTS", Volume: "VOLUME"}
	noUsage := &api.UsageText{Memory: "-", CPU: "-", Restarts: "-", Volume: "-"}
	addRow("APP", []string{"MACHINE", "PROCESS", "RELEASE", "REGION", "HOST", "STATE", "FOR"}, usageHeadings, "HEALTH")
	for _, status := range statuses {
		for _, m := range status.judged {
			release := "-"
			if m.Release > 0 {
				release = fmt.Sprint("v", m.Release)
			}
			age := time.Since(m.Since).Round(time.Second).String()
			cells := []string{m.ID, cmp.Or(m.Process, "("+m.Name+")"), release, m.Region, m.Host, string(m.State), age}
			addRow(status.Name, cells, cmp.Or(m.Usage, noUsage), m.Health)
		}
	}
	if len(rows) == 1 {
		fmt.Fprintln(w, "There are no machines.")
		return
	}
	plaintext.WriteTable(w, rows)
}
