package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// appStatus is an app with its machines.
type appStatus struct {
	api.App
	Machines     []api.Machine     `json:"machines"`
	Certificates []api.Certificate `json:"certificates,omitempty"`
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
			return show(cmd, statuses, func(w io.Writer) {
				if len(statuses) == 0 {
					fmt.Fprintln(w, "There are no apps. Deploy one with `rouse deploy`.")
				}
				for i, status := range statuses {
					if i > 0 {
						fmt.Fprintln(w)
					}
					fmt.Fprintf(w, "%s  %s\n", status.Name, addressesOf(status.App))
					writeMachines(w, []appStatus{status}, false)
					if len(status.Certificates) > 0 {
						writeCertificates(w, status.Certificates)
					}
				}
			})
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
		if statuses[i].Machines, err = c.Machines(ctx, app.Name); err != nil {
			return nil, err
		}
	}
	return statuses, nil
}

func writeMachines(w io.Writer, statuses []appStatus, withApp bool) {
	first := 1
	if withApp {
		first = 0
	}
	rows := [][]string{[]string{"APP", "MACHINE", "PROCESS", "RELEASE", "REGION", "HOST", "STATE", "FOR", "HEALTH"}[first:]}
	for _, status := range statuses {
		for _, m := range status.Machines {
			release := "-"
			if version := m.Config.Release(); version > 0 {
				release = fmt.Sprint("v", version)
			}
			rows = append(rows, []string{
				status.Name, m.ID, cmp.Or(m.Config.Group(), "("+m.Name+")"), release, m.Region, m.Host,
				string(m.State), time.Since(m.UpdatedAt).Round(time.Second).String(), health(m),
			}[first:])
		}
	}
	if len(rows) == 1 {
		fmt.Fprintln(w, "There are no machines.")
		return
	}
	plaintext.WriteTable(w, rows)
}

// health says in a few words whether a machine will answer, and if not, why.
func health(m api.Machine) string {
	service := m.Config.Service()
	switch {
	case m.Retired:
		return "retired: it goes when its host hears of that"
	case m.HostStatus != api.HostOK:
		return "unknown: its host cannot be reached"
	case m.Config.IsWarmStandby() && m.State == machine.Suspended:
		return "warm standby for " + strings.Join(m.Config.Standbys, ", ")
	case m.Config.IsStandby() && m.State.Asleep():
		return "standby for " + strings.Join(m.Config.Standbys, ", ")
	case m.State.ShuttingDown() && m.InFlight.Requests > 0:
		return "draining: it is waiting for " + m.InFlight.String()
	case m.Config.IsWarmStandby() && m.InFlight == machine.InFlight{} && machine.FailingCheck(m.Checks) != nil:
		return "warm standby for " + strings.Join(m.Config.Standbys, ", ") + ", booting"
	case m.Config.IsStandby():
		return "standby, in place of " + strings.Join(m.Config.Standbys, ", ")
	case m.State == machine.Failed || m.State == machine.Restarting:
		if m.LastExit != nil {
			return m.LastExit.String()
		}
	case m.Config.Schedule != "" && m.State.Asleep():
		return "next run at " + m.Config.Schedule.Next(m.CreatedAt, time.Now()).Local().Format(time.DateTime)
	case m.Cordoned:
		return "cordoned: it takes no requests"
	case service == nil && m.State.Asleep() && m.LastExit != nil:
		return m.LastExit.String()
	case service == nil && len(m.Checks) == 0, service == nil && m.State.Asleep():
	case m.State.Asleep() && service.Autostarts():
		return "sleeping: a request wakes it"
	case m.State.Asleep():
		return "off: auto_start_machines is false"
	case m.State == machine.Started:
		failing := machine.FailingCheck(m.Checks)
		withinBudget := time.Since(m.UpdatedAt) < m.Config.Wake.WithDefaults().Budget.Std()
		if failing != nil && failing.Status == machine.CheckWarning && withinBudget {
			return failing.Output
		} else if failing != nil {
			return failing.WithAdvice()
		}
		return "ready"
	}
	return "-"
}
