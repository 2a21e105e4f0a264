package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/cobra"

	"rouse/internal/base/textfile"
	"rouse/internal/client/appconfig"
	"rouse/internal/model/machine"
)

const configTemplate = `app = %q

%s
auto_stop_machines = "suspend" # "off", "stop" or "suspend"
auto_start_machines = true
min_machines_running = 0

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
		Example: "  rouse init --app shop --command 'node server.js'",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := dirArgument(args)
			runs, tables, err := describeApp(dir, command)
			if err != nil {
				return err
			}
			path, err := writeConfig(dir, cmp.Or(name, nameAfter(dir)), tables)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s, which runs: %s\nCheck it, then run `rouse deploy`.\n", path, runs)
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

const maxDockerfileBytes = 4 << 20

var exposed = regexp.MustCompile(`(?im)^\s*EXPOSE\s+(\d{1,5})\b`)

// describeApp returns what the app runs, and its config down to [http_service].
func describeApp(dir, command string) (runs, tables string, err error) {
	dockerfile, err := textfile.ReadASCII(filepath.Join(dir, "Dockerfile"), maxDockerfileBytes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", "", err
	}
	service := "[http_service]"
	if err == nil {
		port := "8080"
		if all := exposed.FindAllStringSubmatch(dockerfile, -1); all != nil {
			port = cmp.Or(strings.TrimLeft(all[len(all)-1][1], "0"), port) // that of the last stage
		}
		service += "\ninternal_port = " + port + " # where the app listens, at 0.0.0.0"
		if command == "" {
			return "the Dockerfile", service, nil
		}
	}
	runs = cmp.Or(command, guessCommand(dir))
	process, err := toml.Marshal(map[string]string{"app": runs})
	return runs, fmt.Sprintf("[processes]\n# Runs without a shell, and must listen on $PORT.\n%s\n%s", process, service), err
}

func writeConfig(dir, name, tables string) (string, error) {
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
	_, err = fmt.Fprintf(file, configTemplate, name, tables)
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
