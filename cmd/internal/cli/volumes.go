package cli

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"rouse/cmd/internal/health"
	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func volumesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "volumes", Aliases: []string{"volume"}, Short: "Manage an app's volumes and their snapshots",
		Long: `Manage an app's volumes and their snapshots. A volume is a disk on one host, and only its
mirror and its snapshots outlive that host. "rouse deploy" creates the volumes that [mounts] needs.`,
	}
	addAppFlag(cmd)
	return group(cmd, volumesListCommand(), volumesCreateCommand(), volumesExtendCommand(), volumesDestroyCommand(),
		snapshotCommand(), snapshotsCommand(), volumesRestoreCommand(), forkCommand(), exportCommand(), importCommand(), moveCommand(), promoteCommand())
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
				rows := [][]string{{"ID", "NAME", "STATE", "SIZE", "REGION", "HOST", "MACHINE", "LAST SNAPSHOT", "MIRROR"}}
				for _, v := range volumes {
					host := v.Host
					user := "-"
					if v.HostStatus != api.HostOK {
						host += " (unreachable)"
					}
					if v.Machine != nil {
						user = *v.Machine
					}
					snapshot := health.LastSnapshot(v.Volume, time.Now())
					mirror := cmp.Or(health.Mirror(v.Volume, time.Now()), "-")
					rows = append(rows, []string{v.ID, v.Name, string(v.State), fmt.Sprint(v.SizeGB, " GB"), v.Region, host, user, snapshot, mirror})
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
			return show(cmd, v, func(w io.Writer) { writeCreated(w, v) })
		}),
	}
	cmd.Flags().IntVarP(&req.SizeGB, "size", "s", 1, "the size in GB")
	cmd.Flags().StringVarP(&req.Region, "region", "r", "", "the region (default: that of the node that answers)")
	addJSONFlag(cmd)
	return cmd
}

func writeCreated(w io.Writer, v api.Volume) {
	fmt.Fprintf(w, "Created volume %s (%s, %d GB) on %s in %s\n", v.ID, v.Name, v.SizeGB, v.Host, v.Region)
}

func moveCommand() *cobra.Command {
	var host string
	var abandon bool
	cmd := &cobra.Command{
		Use:   "move [ID]",
		Short: "Move a volume and its machine to another host",
		Long: `Move a volume and its machine to another host, where both get new ids. The volume is copied
while the machine runs, and requests are held only for the last changes and one restart. The
old volume is destroyed once the new machine is ready, and is used again if that fails.
The move goes on if this command is interrupted.

A mirrored volume changes places with its mirror. Give the mirror's id to move that instead.` + firstReadNote,
		Example: "  rouse volumes move vol_3d8d9015b12e89 --host ams-2",
		Args:    cobra.MaximumNArgs(1),
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, args []string) error {
			v, err := chosenVolume(cmd, c, app, args)
			if err != nil {
				return err
			}
			if abandon {
				if err = c.AbandonMove(cmd.Context(), app, v.ID); err == nil {
					fmt.Fprintf(cmd.OutOrStdout(), "Volume %s stays on %s\n", v.ID, v.Host)
				}
				return err
			}
			id := v.ID
			if slices.Contains(args, v.Mirroring.Mirror.ID) {
				id = args[0]
			}
			if !v.IsMirrored() {
				announceRead(cmd, v)
			}
			moved, err := c.MoveVolume(cmd.Context(), app, id, host)
			if err != nil {
				return err
			}
			return show(cmd, moved, func(w io.Writer) { fmt.Fprintln(w, moved.Describe(v.ID)) })
		}),
	}
	cmd.Flags().StringVar(&host, "host", "", "the host to move to (default: the best other one in the volume's region)")
	cmd.Flags().BoolVar(&abandon, "abandon", false, "use the volume again, after a move whose destination was lost")
	cmd.MarkFlagsMutuallyExclusive("host", "abandon")
	addJSONFlag(cmd)
	return cmd
}

func promoteCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "promote ID",
		Short: "Make one copy of a mirrored volume the primary, when the other's host is down",
		Long: `Make one copy of a mirrored volume the primary, when the other's host is down. With a witness
that happens by itself. Without one, or if the copy is not in sync, it takes --force.

With --force you vouch that the other copy's machine does not run. Whatever that copy has
and this one lacks is overwritten when its host returns.`,
		Example: "  rouse volumes promote vol_3d8d9015b12e89 --force",
		Args:    cobra.ExactArgs(1),
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, args []string) error {
			v, err := c.PromoteVolume(cmd.Context(), app, args[0], force)
			if err != nil {
				return err
			}
			return show(cmd, v, func(w io.Writer) { fmt.Fprintf(w, "Volume %s on %s is the primary\n", v.ID, v.Host) })
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "do it without a majority, and even if the copy lacks the latest writes")
	addJSONFlag(cmd)
	return cmd
}

// chosenVolume returns the volume with the id, the mirror or the name in args, or without args the app's only volume
// that has a machine, or else its only one.
func chosenVolume(cmd *cobra.Command, c *client.Client, app string, args []string) (api.Volume, error) {
	volumes, err := c.Volumes(cmd.Context(), app)
	if err != nil {
		return api.Volume{}, err
	}
	if len(args) > 0 {
		volumes = slices.DeleteFunc(volumes, func(v api.Volume) bool {
			return args[0] == "" || !slices.Contains([]string{v.ID, v.Name, v.Mirroring.Mirror.ID}, args[0])
		})
	} else if slices.ContainsFunc(volumes, func(v api.Volume) bool { return v.Machine != nil }) {
		volumes = slices.DeleteFunc(volumes, func(v api.Volume) bool { return v.Machine == nil })
	}
	switch {
	case len(volumes) == 1:
		return volumes[0], nil
	case len(volumes) > 1:
		return api.Volume{}, usagef("%s has %d volumes to choose from: give the id of one, as `rouse volumes list` shows it", app, len(volumes))
	}
	missing := &api.Error{HTTPStatus: http.StatusNotFound, Message: app + " has no volume"}
	if len(args) > 0 {
		missing.Message += " " + strconv.Quote(args[0])
	}
	return api.Volume{}, missing
}

const firstReadNote = `

A volume that has no snapshots and no mirror is not tracked, so its machine is first restarted once.`

// announceRead says what is about to take a while.
func announceRead(cmd *cobra.Command, v api.Volume) {
	note := ""
	if v.Machine != nil && !v.IsMirrored() && !v.IsScheduled() && v.Snapshots.LastID == "" {
		note = fmt.Sprintf(". It has no snapshots, so machine %s may be restarted first", *v.Machine)
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Copying volume %s (%s, %d GB)%s\n", v.ID, v.Name, v.SizeGB, note)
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
