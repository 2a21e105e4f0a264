package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func volumesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "volumes", Aliases: []string{"volume"}, Short: "List, create, extend and destroy an app's volumes",
		Long: `List, create, extend and destroy an app's volumes. A volume is a disk of a fixed size on one
host, with no copy elsewhere. "rouse deploy" creates those that [mounts] needs.`,
	}
	addAppFlag(cmd)
	return group(cmd, volumesListCommand(), volumesCreateCommand(), volumesExtendCommand(), volumesDestroyCommand())
}

func volumesListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List an app's volumes",
		Example: "  rouse volumes list --app shop",
		Args:    cobra.NoArgs,
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, _ []string) error {
			volumes, err := c.Volumes(cmd.Context(), app)
			if err != nil {
				return err
			}
			return show(cmd, volumes, func(w io.Writer) {
				rows := [][]string{{"ID", "NAME", "STATE", "SIZE", "REGION", "HOST", "MACHINE"}}
				for _, v := range volumes {
					host := v.Host
					user := "-"
					if v.HostStatus != api.HostOK {
						host += " (unreachable)"
					}
					if v.Machine != nil {
						user = *v.Machine
					}
					rows = append(rows, []string{v.ID, v.Name, string(v.State), fmt.Sprint(v.SizeGB, " GB"), v.Region, host, user})
				}
				plaintext.WriteTable(w, rows)
			})
		}),
	}
	addJSONFlag(cmd)
	return cmd
}

func volumesCreateCommand() *cobra.Command {
	var req api.VolumeRequest
	cmd := &cobra.Command{
		Use:     "create NAME",
		Short:   "Create an empty volume, for the next machine whose [mounts] has its name",
		Example: "  rouse volumes create data --size 10 --region ams",
		Args:    cobra.ExactArgs(1),
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, args []string) (err error) {
			req.Name = args[0]
			if err := machine.CheckVolume(req.Name, req.SizeGB); err != nil {
				return err
			}
			if err := ensureApp(cmd, c, app); err != nil {
				return err
			}
			v, err := c.CreateVolume(cmd.Context(), app, req)
			if err != nil {
				return err
			}
			return show(cmd, v, func(w io.Writer) {
				fmt.Fprintf(w, "Created volume %s (%s, %d GB) on %s in %s\n", v.ID, v.Name, v.SizeGB, v.Host, v.Region)
			})
		}),
	}
	cmd.Flags().IntVarP(&req.SizeGB, "size", "s", 1, "the size in GB")
	cmd.Flags().StringVarP(&req.Region, "region", "r", "", "the region (default: that of the node that answers)")
	addJSONFlag(cmd)
	return cmd
}

func volumesExtendCommand() *cobra.Command {
	var sizeGB int
	cmd := &cobra.Command{
		Use:     "extend ID",
		Short:   "Make a volume larger, restarting its machine if that runs",
		Example: "  rouse volumes extend vol_3d8d9015b12e89 --size 20",
		Args:    cobra.ExactArgs(1),
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, args []string) error {
			if sizeGB < 1 {
				return usagef("give the new size in GB with --size")
			}
			extended, err := c.ExtendVolume(cmd.Context(), app, args[0], sizeGB)
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "Volume %s has %d GB\n", extended.Volume.ID, extended.Volume.SizeGB)
			}
			return err
		}),
	}
	cmd.Flags().IntVarP(&sizeGB, "size", "s", 0, "the new size in GB")
	return cmd
}

func volumesDestroyCommand() *cobra.Command {
	var sure bool
	cmd := &cobra.Command{
		Use:     "destroy ID...",
		Short:   "Delete volumes that no machine has, with all their data",
		Example: "  rouse volumes destroy vol_3d8d9015b12e89",
		Args:    cobra.MinimumNArgs(1),
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, ids []string) error {
			if !sure && isInteractive(cmd) {
				if err := confirmVolumes(cmd, c, app, ids); err != nil {
					return err
				}
			}
			for _, id := range ids {
				if err := c.DestroyVolume(cmd.Context(), app, id); err != nil {
					return err
				}
				fmt.Fprintf(cmd.OutOrStdout(), "Volume %s is destroyed\n", id)
			}
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&sure, "yes", "y", false, "do not ask first, which it does only on a terminal")
	return cmd
}

// confirmVolumes shows what the ids stand for, and asks whether to destroy that.
func confirmVolumes(cmd *cobra.Command, c *client.Client, app string, ids []string) error {
	volumes, err := c.Volumes(cmd.Context(), app)
	if err != nil {
		return err
	}
	described := slices.Clone(ids)
	for _, v := range volumes {
		if i := slices.Index(ids, v.ID); i >= 0 {
			described[i] = fmt.Sprintf("%s (%s, %d GB, on %s)", v.ID, v.Name, v.SizeGB, v.Host)
		}
	}
	return confirm(cmd, fmt.Sprintf("Destroy %s of %s, with all the data, for good?", strings.Join(described, " and "), app))
}
