package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func snapshotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot [ID]",
		Short: "Take a snapshot of a volume while its machine runs",
		Long: `Take a snapshot of a volume while its machine runs. It has what a power cut at that moment would
have left, and stores only what has changed since the last. It goes to the cluster's bucket, or
else to another host in the region, and stays for the volume's snapshot_retention.` + firstReadNote,
		Example: "  rouse volumes snapshot --app shop-db",
		Args:    cobra.MaximumNArgs(1),
		RunE:    withApp(takeSnapshot),
	}
	addJSONFlag(cmd)
	return cmd
}

func takeSnapshot(cmd *cobra.Command, c *client.Client, app string, args []string) error {
	v, err := chosenVolume(cmd, c, app, args)
	if err != nil {
		return err
	}
	announceRead(cmd, v)
	s, err := c.TakeSnapshot(cmd.Context(), app, v.ID)
	if err != nil {
		return err
	}
	if s.Place == v.Host {
		fmt.Fprintln(cmd.ErrOrStderr(), "Warning: there is no bucket and no other host, so the snapshot would be lost with the volume's host")
	}
	return show(cmd, s, func(w io.Writer) {
		fmt.Fprintf(w, "Snapshot %s is %s, where it added %s\n", s.ID, machine.DescribePlace(s.Place), megabytes(s.AddedBytes))
	})
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/(1<<20)) }

// snapshotsCommand also has flyctl's `snapshots list` and `snapshots create`.
func snapshotsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "snapshots [VOLUME]",
		Short:   "List the snapshots of an app or of one volume, also if that is gone",
		Example: "  rouse volumes snapshots --app shop-db\n  rouse volumes snapshots destroy vs_6f1d0c9a4b7e22",
		Args:    cobra.MaximumNArgs(1),
		RunE:    withApp(listSnapshots),
	}
	list := &cobra.Command{Use: "list [VOLUME]", Aliases: []string{"ls"}, Short: cmd.Short, Example: "  rouse volumes snapshots list", Args: cmd.Args, RunE: cmd.RunE}
	create := snapshotCommand()
	create.Use = "create [ID]"
	create.Example = "  rouse volumes snapshots create vol_3d8d9015b12e89"
	addJSONFlag(cmd)
	addJSONFlag(list)
	cmd.AddCommand(list, create, snapshotsDestroyCommand())
	return cmd
}

func listSnapshots(cmd *cobra.Command, c *client.Client, app string, args []string) error {
	var id string
	if len(args) > 0 {
		id = args[0]
	}
	if id != "" && !strings.HasPrefix(id, machine.VolumePrefix) {
		v, err := chosenVolume(cmd, c, app, args)
		if err != nil {
			return err
		}
		id = v.ID
	}
	snapshots, err := c.Snapshots(cmd.Context(), app, id)
	if err != nil {
		return err
	}
	hosts, _ := c.Hosts(cmd.Context()) // they are only for a warning
	for _, host := range hosts {
		if host.Host && host.Status != api.HostOK {
			fmt.Fprintf(cmd.ErrOrStderr(), "Warning: %s cannot be reached, so any snapshots there are missing\n", host.Name)
		}
	}
	return show(cmd, snapshots, func(w io.Writer) {
		rows := [][]string{{"ID", "TAKEN", "VOLUME", "NAME", "SIZE", "ADDED", "PLACE"}}
		for _, s := range snapshots {
			row := []string{s.ID, s.CreatedAt.Local().Format(time.DateTime), s.Series, s.VolumeName, fmt.Sprint(s.SizeGB(), " GB"), megabytes(s.AddedBytes), s.Place}
			if s.Error != "" {
				row = append(row[:3], "-", "-", "-", s.Place+": "+s.Error)
			}
			rows = append(rows, row)
		}
		plaintext.WriteTable(w, rows)
	})
}

func snapshotsDestroyCommand() *cobra.Command {
	var sure bool
	cmd := &cobra.Command{
		Use:     "destroy ID...",
		Short:   "Delete snapshots",
		Example: "  rouse volumes snapshots destroy vs_6f1d0c9a4b7e22",
		Args:    cobra.MinimumNArgs(1),
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, ids []string) error {
			if !sure && isInteractive(cmd) {
				if err := confirm(cmd, fmt.Sprintf("Destroy %s of %s, for good?", strings.Join(ids, " and "), app)); err != nil {
					return err
				}
			}
			for _, id := range ids {
				if err := c.DestroySnapshot(cmd.Context(), app, id); err != nil {
					return err
				}
				fmt.Fprintf(cmd.OutOrStdout(), "Snapshot %s is destroyed\n", id)
			}
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&sure, "yes", "y", false, "do not ask first, which it does only on a terminal")
	return cmd
}
