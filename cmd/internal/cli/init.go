package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/cobra"

	"rouse/internal/client/appconfig"
	"rouse/internal/client/dockerfile"
	"rouse/internal/model/machine"
)

const configTemplate = `app = %q
%s
%s
auto_stop_machines = "suspend" # "off", "stop" or "suspend"
auto_start_machines = true
min_machines_running = 0
%s
[wake]
idle = "5m"    # quiet time before sleep
budget = "30s" # the longest that a request is held
standby = "warm" # a suspended spare on another host; true for a stopped one, false for none
# regions = ["ams", "iad"] # where requests may place machines
`

func initCommand() *cobra.Command {
	var name, command string
	cmd := &cobra.Command{
		Use:     "init [DIR]",
		Short:   "Write a rouse.toml for an app",
		Long:    "Write a rouse.toml for an app. It takes over a Dockerfile's EXPOSE, HEALTHCHECK,\nSTOPSIGNAL and VOLUME.",
		Example: "  rouse init --app shop --command 'node server.js'",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := dirArgument(args)
			d, err := describeApp(dir, command)
			if err != nil {
				return err
			}
			path, err := writeConfig(dir, cmp.Or(name, nameAfter(dir)), d)
			if err != nil {
				return err
			}
			warn(cmd, d.Warnings)
			fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s, which runs: %s\nCheck it, then run `rouse deploy`.\n", path, d.runs)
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

// draft is what init has found out about an app.
type draft struct {
	// runs says what the app runs, and tables is its config down to [http_service].
	runs, tables string
	appconfig.Carried
}

func describeApp(dir, command string) (d draft, err error) {
	image, err := dockerfile.Read(filepath.Join(dir, "Dockerfile"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return d, err
	}
	d.tables = "[http_service]"
	if err == nil {
		d.Carried = appconfig.Carry(image.Declared)
		d.Warnings = append(image.Warnings, d.Warnings...)
		d.tables += fmt.Sprintf("\ninternal_port = %d # where the app listens, at 0.0.0.0", cmp.Or(image.Port, 8080))
		if command == "" {
			d.runs = "the Dockerfile"
			return d, nil
		}
	}
	d.runs = cmp.Or(command, guessCommand(dir))
	process, err := toml.Marshal(map[string]string{"app": d.runs})
	d.tables = fmt.Sprintf("[processes]\n# Runs without a shell, and must listen on $PORT.\n%s\n%s", process, d.tables)
	return d, err
}

func writeConfig(dir, name string, d draft) (string, error) {
	if existing, err := appconfig.Find(dir); err == nil {
		return "", fmt.Errorf("%s already exists: `rouse deploy` reads it", existing)
	}
	if err := machine.CheckName("app name", name); err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	file, err := os.OpenFile(filepath.Join(dir, appconfig.FileNames[0]), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return "", err
	}
	_, err = fmt.Fprintf(file, configTemplate, name, d.Keys, d.tables, d.Tables)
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
