package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"rouse/internal/client"
	"rouse/internal/client/deploy"
	"rouse/internal/model/api"
)

// hostCommand makes a command that acts on the node that it names.
func hostCommand(use, short, long string, act func(context.Context, *deploy.Evacuation, api.Host) (done string, err error)) *cobra.Command {
	var e deploy.Evacuation
	cmd := &cobra.Command{
		Use:     use + " NAME",
		Short:   short,
		Long:    short + ".\n\n" + long,
		Example: "  rouse hosts " + use + " ams-2",
		Args:    cobra.ExactArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			hosts, err := c.Hosts(cmd.Context())
			if err != nil {
				return err
			}
			i := slices.IndexFunc(hosts, func(h api.Host) bool { return h.Name == args[0] })
			if i < 0 {
				return notFoundf("there is no node %q: see `rouse hosts`", args[0])
			}
			e.Client = c
			e.Host = args[0]
			e.Progress = cmd.OutOrStdout()
			done, err := act(cmd.Context(), &e, hosts[i])
			if err == nil {
				fmt.Fprintln(e.Progress, e.Host, done)
			}
			return err
		}),
	}
	if use == "drain" {
		addDrainTimeoutFlag(cmd, &e.Options)
	}
	return cmd
}

func hostChangeCommands() []*cobra.Command {
	return []*cobra.Command{
		hostCommand("cordon", "Keep new machines off a host", "Its machines go on serving, sleeping and waking.",
			func(ctx context.Context, e *deploy.Evacuation, _ api.Host) (string, error) {
				return "takes no new machines", e.Client.Cordon(ctx, e.Host, true)
			}),
		hostCommand("uncordon", "Let a host take new machines again", "No machine moves back, but apps that lack a standby get one.",
			func(ctx context.Context, e *deploy.Evacuation, _ api.Host) (string, error) {
				if err := e.Client.Cordon(ctx, e.Host, false); err != nil {
					return "", err
				}
				return "takes new machines", e.RestoreStandbys(ctx)
			}),
		hostCommand("drain", "Cordon a host, and move its machines and standbys away",
			"Each machine gets a successor in its region, and is destroyed once that is ready and\nits own requests have finished. A volume moves with its machine, as by \"rouse volumes\nmove\". What a machine wrote elsewhere does not move.",
			func(ctx context.Context, e *deploy.Evacuation, host api.Host) (string, error) {
				if host.Status != api.HostOK {
					return "", fmt.Errorf("%s cannot be reached: if it is gone for good, run `rouse hosts remove %[1]s`", e.Host)
				}
				if err := e.Client.Cordon(ctx, e.Host, true); err != nil {
					return "", err
				}
				return "is empty, and cordoned", e.Run(ctx)
			}),
		hostCommand("remove", "Retire a node that is gone for good",
			"Standbys take the place of its machines, or new machines do, and new standbys are\nmade. Its directory can never join again.",
			func(ctx context.Context, e *deploy.Evacuation, host api.Host) (string, error) {
				if host.Status == api.HostOK {
					return "", fmt.Errorf("%s is running: run `rouse hosts drain %[1]s`, and stop it first", e.Host)
				}
				if err := e.Run(ctx); err != nil {
					return "", fmt.Errorf("%w\n%s was not removed, since those machines' configs would go with it", err, e.Host)
				}
				return "is removed", e.Client.RemoveHost(ctx, e.Host)
			}),
	}
}
