package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/cobra"

	"rouse/internal/appconfig"
	"rouse/internal/machine"
)

const configTemplate = `app = %q

[processes]
# Runs in a copy of this directory, without a shell, and must listen on $PORT.
%s
[http_service]
auto_stop_machines = "suspend" # "off", "stop" or "suspend"
auto_start_machines = true
min_machines_running = 0

[wake]
idle = "5m"    # quiet time before sleep
budget = "30s" # the longest that a request is held
# regions = ["ams", "iad"] # where requests may place machines
`

func initCommand() *cobra.Command {
	var name, command string
	cmd := &cobra.Command{
		Use:     "init [DIR]",
		Short:   "Write a rouse.toml for an app",
		Example: "  rouse init --app shop --command 'node server.js'",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := dirArgument(args)
			command = cmp.Or(command, guessCommand(dir))
			path, err := writeConfig(dir, cmp.Or(name, nameAfter(dir)), command)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s, which runs: %s\nCheck it, then run `rouse deploy`.\n", path, command)
			return nil
		},
	}
	cmd.Flags().StringVarP(&name, "app", "a", "", "the app's name (default: from the directory's)")
	cmd.Flags().StringVar(&command, "command", "", "the command that serves the app (default: guessed from its files)")
	return cmd
}

func dirArgument(args []string) string {
	if len(args) == 0 {
		return "."
	}
	return args[0]
}

func writeConfig(dir, name, command string) (string, error) {
	if existing, err := appconfig.Find(dir); err == nil {
		return "", fmt.Errorf("%s already exists: `rouse deploy` reads it", existing)
	}
	process, err := toml.Marshal(map[string]string{"app": command})
	if err := cmp.Or(err, machine.CheckName("app name", name)); err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	file, err := os.OpenFile(filepath.Join(dir, appconfig.FileNames[0]), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return "", err
	}
	_, err = fmt.Fprintf(file, configTemplate, name, process)
	return file.Name(), errors.Join(err, file.Close())
}

func nameAfter(dir string) string {
	absolute, _ := filepath.Abs(dir)
	return machine.NameFrom(filepath.Base(absolute))
}

func guessCommand(dir string) string {
	for _, guess := range []struct{ file, command string }{
		{"server", "./server"},
		{"server.js", "node server.js"},
		{"package.json", "npm start"},
		{"app.py", "python3 -u app.py"},
		{"index.html", `sh -c "exec python3 -u -m http.server --bind 127.0.0.1 $PORT"`},
	} {
		if info, err := os.Stat(filepath.Join(dir, guess.file)); err == nil && !info.IsDir() {
			return guess.command
		}
	}
	return "./server"
}
