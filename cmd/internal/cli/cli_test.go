package cli

import (
	"io"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"

	. "rouse/internal/lab/testenv"
)

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		eachCommand(child, visit)
	}
}

var commandEnd = regexp.MustCompile(`\)|\s[<>|#\\]`)

func TestEveryCommandHasHelpWithExamplesThatParse(t *testing.T) {
	eachCommand(newRoot(io.Discard, io.Discard), func(cmd *cobra.Command) {
		if cmd.Hidden {
			return
		}
		help := rouse(t, 0, append(strings.Fields(cmd.CommandPath())[1:], "--help")...)
		Contains(t, help, "Examples:")
		Contains(t, cmd.Example, cmd.CommandPath())
		Equal(t, cmd.CommandPath()+" has a summary", cmd.Short != "", true)
		for line := range strings.Lines(cmd.Example) {
			_, line, _ = strings.Cut(line, "rouse ")
			line = commandEnd.Split(line, 2)[0]
			words, err := shellquote.Split(line + strings.Repeat(`"`, strings.Count(line, `"`)%2))
			Check(t, err)
			found, rest, err := newRoot(io.Discard, io.Discard).Find(words)
			Check(t, err)
			if err = found.ParseFlags(rest); err == nil {
				err = found.ValidateArgs(found.Flags().Args())
			}
			if err != nil {
				t.Errorf("the example `rouse %s` is wrong: %v", line, err)
			}
		}
	})
}

// rouse returns what a command printed, and checks its exit code.
func rouse(t *testing.T, wantCode int, args ...string) string {
	t.Helper()
	var output strings.Builder
	if code := Main(args, &output, &output); code != wantCode {
		t.Errorf("rouse %s exited with %d, want %d: %s", args, code, wantCode, &output)
	}
	return output.String()
}

func TestCompletionWithNoNode(t *testing.T) {
	t.Setenv("ROUSE_API", "http://127.0.0.1:1")
	t.Setenv("ROUSE_TOKEN", "none")
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		Contains(t, rouse(t, 0, "completion", shell), "rouse")
	}
	Contains(t, rouse(t, 0, "__complete", "secrets", ""), "import", "unset")
	Contains(t, rouse(t, 0, "__complete", "deploy", "--strategy", ""), "bluegreen")
	Equal(t, "apps", strings.HasPrefix(rouse(t, 0, "__complete", "status", ""), ":4\n"), true)
	rouse(t, exitNoAnswer, "status")
}

func TestConfigCommandsNeedNoNode(t *testing.T) {
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{"fly.toml": "app = 'a'\nswap_size_mb = 1\n[http_service]\nauto_stop_machines = 'suspend'", "wrong.toml": "app = 'a'\nkill_signal = 1000"})
	Contains(t, rouse(t, 0, "config", "validate", dir), "is valid", "swap_size_mb")
	rouse(t, exitConfig, "config", "validate", "--strict", dir)
	Contains(t, rouse(t, exitConfig, "config", "validate", filepath.Join(dir, "wrong.toml")), "wrong.toml:2:")
	Contains(t, rouse(t, 0, "config", "show", dir), "suspended after 5m")
	Contains(t, rouse(t, exitUsage, "deploy", "--strategy", "fast"), "rouse deploy --help")
}
