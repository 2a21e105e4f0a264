package cli

import (
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"rouse/internal/base/plaintext"
	"rouse/internal/client"
)

func appsCommand() *cobra.Command {
	return group(&cobra.Command{Use: "apps", Aliases: []string{"app"}, Short: "List, create and destroy apps"},
		appsListCommand(), appsCreateCommand(), appsDestroyCommand())
}

func appsListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the apps",
		Example: "  rouse apps list",
		Args:    cobra.NoArgs,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			apps, err := c.Apps(cmd.Context())
			if err != nil {
				return err
			}
			return show(cmd, apps, func(w io.Writer) {
				rows := [][]string{{"NAME", "MACHINES", "VOLUMES", "URL"}}
				for _, app := range apps {
					rows = append(rows, []string{app.Name, strconv.Itoa(app.MachineCount), strconv.Itoa(app.VolumeCount), app.URL})
				}
				plaintext.WriteTable(w, rows)
			})
		}),
	}
	addJSONFlag(cmd)
	return cmd
}

func appsCreateCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "create NAME",
		Short:   "Create an app with no machines, as a first deploy would",
		Example: "  rouse apps create shop",
		Args:    cobra.ExactArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			app, err := c.CreateApp(cmd.Context(), args[0])
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), "Created app", app.Name)
			}
			return err
		}),
	}
}

func appsDestroyCommand() *cobra.Command {
	var sure bool
	cmd := &cobra.Command{
		Use:     "destroy APP",
		Short:   "Destroy an app with its machines, volumes, secrets and releases",
		Example: "  rouse apps destroy shop --yes",
		Args:    cobra.ExactArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			app, err := c.App(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if !sure {
				return usagef("this destroys %s for good (machines: %d, volumes: %d): add --yes", app.Name, app.MachineCount, app.VolumeCount)
			}
			if err := c.DeleteApp(cmd.Context(), app.Name); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "App %s is destroyed\n", app.Name)
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&sure, "yes", "y", false, "confirm that all of it is to go")
	return cmd
}
