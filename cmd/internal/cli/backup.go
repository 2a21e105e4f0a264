package cli

import (
	"bytes"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"rouse/cmd/internal/node"
	"rouse/internal/base/durable"
	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/model/backup"
)

func backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save a running node's journal, and the cluster's records",
		Long: `Save the journal of the node at ROUSE_API, and the cluster's records: apps, secrets,
certificates, releases and tokens. It needs an admin's token. Keep the file as secret as that.

Images, volumes and what machines wrote are not in it. Nor is the cluster key, without which
its secrets cannot be read. FILE is replaced only by a whole backup, and - is standard output.`,
		Example: "  rouse backup ams-1.backup",
		Args:    cobra.ExactArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			b, err := c.Backup(cmd.Context())
			if err != nil {
				return err
			}
			if args[0] == "-" {
				return b.Write(cmd.OutOrStdout())
			}
			if info, err := os.Stat(args[0]); err == nil && !info.Mode().IsRegular() {
				return usagef("%s is not a plain file: name one, or - for standard output", args[0])
			}
			var file bytes.Buffer
			if err = b.Write(&file); err == nil {
				err = durable.WriteFile(args[0], file.Bytes())
			}
			if err != nil {
				return fmt.Errorf("write %s: %w", args[0], err)
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Saved %s in %s (%d KB)\n", plaintext.Escape(b.Node), args[0], file.Len()/1000+1)
			return nil
		}),
	}
}

func restoreCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "restore FILE --dir DIR",
		Short: "Replace what is missing or damaged in a stopped node's directory",
		Long: `Replace what is missing or damaged in a stopped node's directory, from its backup. A sound
file is kept, and a damaged one is moved aside.

If the journal is replaced, every machine that still runs there is stopped. The node then
has the machines of the backup, at the versions of then, so deploy each app afterwards.`,
		Example: "  rouse restore ams-1.backup --dir /var/lib/rouse",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if dir == "" {
				return usagef("name the node's directory with --dir")
			}
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			b, err := backup.Read(file)
			if err != nil {
				return fmt.Errorf("%s cannot be restored: %w", args[0], err)
			}
			say := func(line string) { fmt.Fprintln(cmd.OutOrStdout(), plaintext.Escape(line)) }
			say(fmt.Sprintf("The backup is of %s in %s, at %s", b.Node, b.Region, b.TakenAt.Format(time.RFC3339)))
			if err := node.Restore(cmd.Context(), b, dir, say); err != nil {
				return err
			}
			say(fmt.Sprintf("Start the node with --name %s and --region %s", b.Node, b.Region))
			return nil
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "the node's directory")
	return cmd
}
