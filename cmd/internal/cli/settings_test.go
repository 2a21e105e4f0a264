package cli

import (
	"path/filepath"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
)

// failingNode runs a node that must refuse its settings, and returns the error. The file has
// the given settings from its second line on.
func failingNode(t *testing.T, settings string, flags ...string) string {
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{"node.toml": "# settings\n" + settings})
	args := []string{"node", "--config", filepath.Join(dir, "node.toml"), "--dir", dir, "--http", "127.0.0.1:0", "--api", "127.0.0.1:0"}
	return rouse(t, exitFailure, append(args, flags...)...)
}

func TestABadSettingIsReportedWhereItWasWritten(t *testing.T) {
	t.Setenv("ROUSE_CLUSTER_KEY", strings.TrimSpace(rouse(t, 0, "keygen")))
	for setting, want := range map[string]string{
		"head_timeout = 10":        `head_timeout: "10" is not a duration`,
		"cpus = 'many'":            `cpus: "many" is not a whole number`,
		"bgp_hops = 300":           "from 0 to 255",
		"no_vm_templates = 'nope'": "true or false",
		"log_level = 'loud'":       `log_level is "loud"`,
		"bind = 'nowhere'":         `bind is "nowhere"`,
		"bind = '127.0.0.1:0'":     "the port of 127.0.0.1:0",
		"tcp-ports = ['a']":        `tcp-ports: "a" is not a port`,
		"region = 'AMS'":           `region "AMS" is not valid`,
		"driver = 'magic'":         `no driver "magic"`,
		"roles = ['boss']":         "roles is",
		"label = { disk = 'a b' }": `"disk=a b" is not valid`,
		"silence_timeout = '0s'":   "silence_timeout must be above zero",
	} {
		t.Run(setting, func(t *testing.T) {
			output := failingNode(t, setting)
			Contains(t, output, "node.toml:2: ", want)
			flag := "--" + strings.ReplaceAll(strings.Fields(setting)[0], "_", "-")
			Equal(t, "it is called a flag in "+output, strings.Contains(output, flag), false)
		})
	}
}

func TestEachBadSettingHasItsOwnSource(t *testing.T) {
	t.Setenv("ROUSE_NODE_ACCEL", "fast")
	output := failingNode(t, "name = 'fine'\nregion = 'AMS'", "--name", "Bad")
	Contains(t, output, `rouse: --name "Bad"`, `node.toml:3: region "AMS"`, `ROUSE_NODE_ACCEL is "fast"`)
	Equal(t, "the overridden line is blamed", strings.Contains(output, "node.toml:2"), false)
}
