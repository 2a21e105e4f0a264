package cli

// This file has the commands that make a volume with data, and the one that makes a file of a volume.

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"rouse/internal/base/durable"
	"rouse/internal/client"
	"rouse/internal/model/api"
	"rouse/internal/model/delta"
	"rouse/internal/model/machine"
)

func addCopyFlags(cmd *cobra.Command, req *api.VolumeRequest, defaultName string) {
	cmd.Flags().StringVar(&req.Name, "name", "", "the new volume's name (default: "+defaultName+")")
	cmd.Flags().IntVarP(&req.SizeGB, "size", "s", 0, "its size in GB (default: that of the original)")
	cmd.Flags().StringVarP(&req.Region, "region", "r", "", "its region (default: that of the data, or else of the node that answers)")
	addJSONFlag(cmd)
}

// showCopy also says how an app comes to use the new volume.
func showCopy(cmd *cobra.Command, v api.Volume) error {
	return show(cmd, v, func(w io.Writer) {
		writeCreated(w, v)
		fmt.Fprintf(w, "To use it, deploy with source = %q in [mounts]\n", v.Name)
	})
}

// unusedName returns name, or if one of the app's volumes has that, name with a suffix. A deploy
// chooses a volume by its name, and must not be left to choose between a volume and its copy.
func unusedName(cmd *cobra.Command, c *client.Client, app, name, suffix string) (string, error) {
	volumes, err := c.Volumes(cmd.Context(), app)
	unused := name
	for n := 1; slices.ContainsFunc(volumes, func(v api.Volume) bool { return v.Name == unused }); n++ {
		unused = fmt.Sprintf("%.45s_%s", name, suffix)
		if n > 1 {
			unused += fmt.Sprint("_", n)
		}
	}
	return unused, err
}

func volumesRestoreCommand() *cobra.Command {
	var req api.VolumeRequest
	cmd := &cobra.Command{
		Use:   "restore SNAPSHOT",
		Short: "Create a volume from a snapshot",
		Long: `Create a volume from a snapshot. No volume is overwritten. With an admin's token, the snapshot may
be one that another cluster has left in the bucket for an app of this name.`,
		Example: "  rouse volumes restore vs_6f1d0c9a4b7e22 --app shop-db",
		Args:    cobra.ExactArgs(1),
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, args []string) (err error) {
			req.SnapshotID = args[0]
			if req.Name, err = nameForRestore(cmd, c, app, req); err != nil {
				return err
			}
			v, err := c.CreateVolume(cmd.Context(), app, req)
			if err != nil {
				return err
			}
			return showCopy(cmd, v)
		}),
	}
	addCopyFlags(cmd, &req, "the original's, with _restored if the app has such a volume")
	return cmd
}

// nameForRestore also creates the app, if it is missing and the snapshot is not.
func nameForRestore(cmd *cobra.Command, c *client.Client, app string, req api.VolumeRequest) (string, error) {
	snapshots, err := c.Snapshots(cmd.Context(), app, "")
	if err != nil && req.Name != "" { // another place than the snapshot's may be at fault
		return req.Name, nil
	}
	i := slices.IndexFunc(snapshots, func(s machine.Snapshot) bool { return s.ID == req.SnapshotID })
	if i < 0 {
		message := fmt.Sprintf("%s has no snapshot %q: see `rouse volumes snapshots`", app, req.SnapshotID)
		return "", cmp.Or[error](err, &api.Error{HTTPStatus: http.StatusNotFound, Message: message})
	}
	if err := ensureApp(cmd, c, app); err != nil || req.Name != "" {
		return req.Name, err
	}
	return unusedName(cmd, c, app, snapshots[i].VolumeName, "restored")
}

func forkCommand() *cobra.Command {
	var req api.VolumeRequest
	cmd := &cobra.Command{
		Use:     "fork [ID]",
		Short:   "Create a copy of a volume while its machine runs",
		Long:    "Create a copy of a volume while its machine runs. The two are independent from then on." + firstReadNote,
		Example: "  rouse volumes fork vol_3d8d9015b12e89 --name staging",
		Args:    cobra.MaximumNArgs(1),
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, args []string) error {
			source, err := chosenVolume(cmd, c, app, args)
			if err == nil && req.Name == "" {
				req.Name, err = unusedName(cmd, c, app, source.Name, "fork")
			}
			if err != nil {
				return err
			}
			req.SourceVolumeID = source.ID
			announceRead(cmd, source)
			v, err := c.CreateVolume(cmd.Context(), app, req)
			if err != nil {
				return err
			}
			return showCopy(cmd, v)
		}),
	}
	addCopyFlags(cmd, &req, "the original's, with _fork")
	return cmd
}

func exportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "export ID FILE",
		Short: "Save a volume or a snapshot in a file",
		Long: `Save a volume, while its machine runs, or a snapshot. The file is for "rouse volumes import", and is
compressed but not encrypted. FILE is replaced only by a whole export, and - is standard output.` + firstReadNote,
		Example: "  rouse volumes export vol_3d8d9015b12e89 shop.volume",
		Args:    cobra.ExactArgs(2),
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, args []string) error {
			id, path := args[0], args[1]
			if err := checkExportTarget(cmd, path); err != nil {
				return err
			}
			if !strings.HasPrefix(id, machine.SnapshotPrefix) {
				v, err := chosenVolume(cmd, c, app, args[:1])
				if err != nil {
					return err
				}
				id = v.ID
				announceRead(cmd, v)
			}
			export := func(w io.Writer) error { return c.Export(cmd.Context(), app, id, w) }
			if path == "-" {
				return export(cmd.OutOrStdout())
			}
			if err := durable.Write(path, export); err != nil {
				return fmt.Errorf("%s was not written: %w", path, err)
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Saved %s in %s\n", id, path)
			return nil
		}),
	}
}

func checkExportTarget(cmd *cobra.Command, path string) error {
	if out, isFile := cmd.OutOrStdout().(*os.File); path == "-" && isFile && term.IsTerminal(int(out.Fd())) {
		return usagef("an export is not text: name a file, or redirect standard output")
	}
	if info, err := os.Stat(path); err == nil && path != "-" && !info.Mode().IsRegular() {
		return usagef("%s is not a plain file: name one, or - for standard output", path)
	}
	return nil
}

func importCommand() *cobra.Command {
	var req api.VolumeRequest
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Create a volume from an exported file",
		Long: `Create a volume from what "rouse volumes export" has saved, or with - from standard input. It needs
an admin's token, since a host's kernel mounts what the file holds: import only what you trust.`,
		Example: "  rouse volumes import shop.volume --app shop-db",
		Args:    cobra.ExactArgs(1),
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, args []string) error {
			file := cmd.InOrStdin()
			if args[0] != "-" {
				opened, err := os.Open(args[0])
				if err != nil {
					return err
				}
				defer opened.Close()
				file = opened
			}
			v, err := importVolume(cmd, c, app, req, file)
			if err != nil {
				return fmt.Errorf("%s was not imported: %w", args[0], err)
			}
			return showCopy(cmd, v)
		}),
	}
	addCopyFlags(cmd, &req, "data, or data_imported if the app has such a volume")
	return cmd
}

// importVolume reads the file's beginning itself, so that a wrong file is named before anything is created.
func importVolume(cmd *cobra.Command, c *client.Client, app string, req api.VolumeRequest, file io.Reader) (v api.Volume, err error) {
	var beginning bytes.Buffer
	if _, err := delta.OpenExport(io.TeeReader(file, &beginning)); err != nil {
		return v, err
	}
	if err := ensureApp(cmd, c, app); err != nil {
		return v, err
	}
	if req.Name == "" {
		if req.Name, err = unusedName(cmd, c, app, "data", "imported"); err != nil {
			return v, err
		}
	}
	return c.ImportVolume(cmd.Context(), app, req, io.MultiReader(&beginning, file))
}
