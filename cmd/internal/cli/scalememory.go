package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"rouse/internal/client"
	"rouse/internal/client/appconfig"
	"rouse/internal/client/deploy"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// leastMemoryMB tells an amount in MB from one that lacks its "gb".
const leastMemoryMB = 16

func scaleMemoryCommand() *cobra.Command {
	var r deploy.Resize
	cmd := &cobra.Command{
		Use:   "memory AMOUNT",
		Short: "Set the memory of a process group's machines",
		Long: `Deploy the current release again, with another amount of memory for one process group.
A bare number is MB. It is a release like any other, with no release command. The next
deploy sets what its config file says, so change [[vm]] there too.`,
		Example: "  rouse scale memory 512 --app hello\n  rouse scale memory 2gb --process-group worker",
		Args:    cobra.ExactArgs(1),
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, args []string) (err error) {
			if r.MemoryMB, err = machine.ParseMemory(args[0]); err != nil {
				return withCode(exitUsage, err)
			}
			if r.MemoryMB < leastMemoryMB {
				return usagef("%d MB is too little, and the least is %d: for gigabytes, write %[1]dgb", r.MemoryMB, leastMemoryMB)
			}
			r.Client = c
			r.App = app
			r.Progress = cmd.OutOrStdout()
			d, err := r.Plan(cmd.Context())
			if err == nil && d != nil {
				err = runDeploy(cmd, d)
			}
			if err != nil {
				return err
			}
			fmt.Fprintf(r.Progress, "Process group %s of %s has %d MB\n", r.Group, app, r.MemoryMB)
			warn(cmd, undoneByConfig(&r))
			return nil
		}),
	}
	cmd.Flags().StringVarP(&r.Group, "process-group", "g", "", `the process group (default: the only one, or "app")`)
	addRolloutFlags(cmd, &r.Options)
	return cmd
}

// undoneByConfig returns a warning, unless the current directory has the app's config, and that has the new memory.
func undoneByConfig(r *deploy.Resize) []string {
	remedy := fmt.Sprintf(`to keep %d MB, set memory = "%[1]dmb" under [[vm]]`, r.MemoryMB)
	path, err := appconfig.Find(".")
	var local *appconfig.App
	if err == nil {
		local, err = appconfig.Load(path, appconfig.Overrides{})
	}
	if err != nil || local.Name != r.App {
		return []string{"the next deploy sets the memory that its config file says: " + remedy}
	}
	i := slices.IndexFunc(local.Groups, func(g cluster.Group) bool { return g.Name == r.Group })
	if i < 0 || local.Groups[i].Config.Guest.Memory() == r.MemoryMB {
		return nil
	}
	if len(local.Groups) > 1 {
		remedy += fmt.Sprintf(" with processes = [%q]", r.Group)
	}
	return []string{fmt.Sprintf("%s gives %s %d MB, so the next deploy undoes this: %s", path, r.Group, local.Groups[i].Config.Guest.Memory(), remedy)}
}
