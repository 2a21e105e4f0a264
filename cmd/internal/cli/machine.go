package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"rouse/cmd/internal/health"
	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func machineCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "machine", Aliases: []string{"machines"}, Short: "List, inspect and control machines"}
	addAppFlag(cmd)
	return group(cmd, machineListCommand(), machineStatusCommand(), machineRunCommand(), machineSignalCommand(), machineCloneCommand(), machineDestroyCommand(),
		machineActionCommand(client.Start, "Start or resume machines"),
		machineActionCommand(client.Stop, "Stop machines, giving their requests up to kill_timeout to finish"),
		machineActionCommand(client.Suspend, "Freeze machines, which keep their memory"),
		machineActionCommand(client.Restart, "Stop machines and start them again"),
		machineActionCommand(client.Cordon, "Keep new requests from machines"),
		machineActionCommand(client.Uncordon, "Let requests reach machines again"))
}

// target is a machine that the user named, with its app and a client.
type target struct {
	api.Machine
	app    string
	client *client.Client
}

// onMachines makes a RunE that finds every machine in args, and then acts on each.
// Ids are unique across apps, so only --app narrows the search.
func onMachines(act func(ctx context.Context, cmd *cobra.Command, m target) error) func(*cobra.Command, []string) error {
	return withClient(func(cmd *cobra.Command, c *client.Client, ids []string) error {
		statuses, err := fetchStatuses(cmd.Context(), c, cmd.Flag("app").Value.String())
		if err != nil {
			return err
		}
		known := map[string]target{}
		for _, status := range statuses {
			for _, m := range status.Machines {
				known[m.ID] = target{m, status.Name, c}
			}
		}
		for _, id := range ids {
			if _, ok := known[id]; !ok {
				return notFoundf("there is no machine %q: see `rouse machine list`", id)
			}
		}
		for _, id := range ids {
			if err := act(cmd.Context(), cmd, known[id]); err != nil {
				return err
			}
		}
		return nil
	})
}

func machineListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [APP]",
		Aliases: []string{"ls"},
		Short:   "List an app's machines, or every machine",
		Example: "  rouse machine list hello --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			statuses, err := chosenStatuses(cmd, c, args)
			if err != nil {
				return err
			}
			machines := []api.Machine{}
			for _, status := range statuses {
				machines = append(machines, status.Machines...)
			}
			return show(cmd, machines, func(w io.Writer) { writeMachines(w, statuses, true) })
		}),
	}
	addJSONFlag(cmd)
	return cmd
}

func machineStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status ID",
		Short:   "Show a machine and its history",
		Example: "  rouse machine status 3d8d9015b12e89",
		Args:    cobra.ExactArgs(1),
		RunE: onMachines(func(ctx context.Context, cmd *cobra.Command, m target) (err error) {
			if m.Events, err = m.client.Events(ctx, m.app, m.ID); err != nil {
				return err
			}
			return show(cmd, m.Machine, func(w io.Writer) {
				rows := [][]string{
					{"Machine", m.ID}, {"App", m.app}, {"State", string(m.State)}, {"Health", health.OfMachine(m.app, m.Machine, time.Now()).Health},
					{"Host", m.Host + " in " + m.Region}, {"Driver", string(m.Driver)}, {"Version", m.Version}, {"Image", m.Config.Image},
					{"Command", cmp.Or(strings.Join(m.Config.Init.Command(), " "), "the image's")},
				}
				if mount := m.Config.Mount(); mount.Volume != "" {
					rows = append(rows, []string{"Volume", fmt.Sprintf("%s (%s) at %s", mount.Volume, mount.Name, mount.Path)})
				}
				if m.Config.Schedule != "" {
					rows = append(rows, []string{"Schedule", describeSchedule(m.Config)})
				}
				for _, check := range m.Checks {
					rows = append(rows, []string{"Check", strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", check.Name, check.Status, check.WithAdvice()), ": ")})
				}
				plaintext.WriteTable(w, rows)
				fmt.Fprintln(w)
				writeEvents(w, m.Events)
			})
		}),
	}
	addJSONFlag(cmd)
	return cmd
}

func writeEvents(w io.Writer, newestFirst []machine.Event) {
	rows := [][]string{{"TIME", "EVENT", "STATE", "SOURCE", "DETAIL"}}
	for _, event := range slices.Backward(newestFirst) {
		detail := event.Error
		if event.Request != nil {
			detail = event.Request.Exit.String()
		}
		if event.Detail != "" {
			detail = event.Detail + ", by " + event.User
		}
		rows = append(rows, []string{
			time.UnixMilli(event.Timestamp).Format(timeLayout), event.Type, string(event.Status), string(event.Source), detail,
		})
	}
	plaintext.WriteTable(w, rows)
}

func machineActionCommand(action client.Action, short string) *cobra.Command {
	return &cobra.Command{
		Use:     string(action) + " ID...",
		Short:   short,
		Example: fmt.Sprintf("  rouse machine %s 3d8d9015b12e89", action),
		Args:    cobra.MinimumNArgs(1),
		RunE: onMachines(func(ctx context.Context, cmd *cobra.Command, m target) error {
			if err := m.client.Act(ctx, m.app, m.ID, action); err != nil {
				return err
			}
			after, err := m.client.Machine(ctx, m.app, m.ID)
			if err == nil && after.Cordoned {
				fmt.Fprintf(cmd.OutOrStdout(), "Machine %s is %s, and cordoned\n", m.ID, after.State)
			} else if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "Machine %s is %s\n", m.ID, after.State)
			}
			return err
		}),
	}
}

func machineSignalCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:     "signal ID...",
		Short:   "Send a signal to the main process of machines",
		Example: "  rouse machine signal 3d8d9015b12e89 --signal SIGHUP",
		Args:    cobra.MinimumNArgs(1),
		RunE: onMachines(func(ctx context.Context, cmd *cobra.Command, m target) error {
			var signal machine.Signal
			if err := signal.UnmarshalText([]byte(name)); err != nil || signal == "" {
				return withCode(exitUsage, cmp.Or(err, errors.New("name the signal with --signal, such as SIGHUP")))
			}
			if err := m.client.Signal(ctx, m.app, m.ID, signal); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Machine %s was sent %s\n", m.ID, signal)
			return nil
		}),
	}
	cmd.Flags().StringVarP(&name, "signal", "s", "", "the signal's name")
	return cmd
}

func machineCloneCommand() *cobra.Command {
	var region string
	cmd := &cobra.Command{
		Use:     "clone ID",
		Short:   "Create and start another machine with the same config",
		Example: "  rouse machine clone 3d8d9015b12e89 --region iad",
		Args:    cobra.ExactArgs(1),
		RunE: onMachines(func(ctx context.Context, cmd *cobra.Command, m target) error {
			if len(m.Config.Mounts) > 0 {
				return fmt.Errorf("machine %s has a volume, which cannot be copied: `rouse scale count` adds machines with volumes of their own", m.ID)
			}
			clone, err := m.client.CreateMachine(ctx, m.app, api.MachineRequest{
				Region: cmp.Or(region, m.Region), Config: &api.RequestConfig{Config: m.Config.WithoutStandbys()}, SecretsFrom: m.ID,
			})
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "Machine %s is %s on %s\n", clone.ID, clone.State, clone.Host)
			}
			return err
		}),
	}
	cmd.Flags().StringVarP(&region, "region", "r", "", "the new machine's region (default: the same)")
	return cmd
}

func machineDestroyCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:     "destroy ID...",
		Short:   "Remove machines with their files; their logs are kept for a week",
		Example: "  rouse machine destroy 3d8d9015b12e89 --force",
		Args:    cobra.MinimumNArgs(1),
		RunE: onMachines(func(ctx context.Context, cmd *cobra.Command, m target) error {
			err := m.client.DestroyMachine(ctx, m.app, m.ID, force)
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "Machine %s is destroyed\n", m.ID)
			}
			return err
		}),
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "also destroy a machine that is started")
	return cmd
}
