package cli

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
)

// terminalWith returns a new terminal on which somebody has typed.
func terminalWith(t *testing.T, typed string) *os.File {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	Check(t, err)
	t.Cleanup(func() { keyboard.Close() })
	Check(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	Check(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	Check(t, err)
	t.Cleanup(func() { terminal.Close() })
	_, err = keyboard.WriteString(typed)
	Check(t, err)
	return terminal
}

func TestVolumesDestroyAsksOnlyOnATerminal(t *testing.T) {
	c := startNode(t)
	null, err := os.Open(os.DevNull)
	Check(t, err)
	defer null.Close()
	for app, test := range map[string]struct {
		stdin, stderr *os.File
		flags         []string
		destroys      bool
	}{
		"yes":      {terminalWith(t, "Y\n"), terminalWith(t, ""), nil, true},
		"no":       {terminalWith(t, "n\n"), terminalWith(t, ""), nil, false},
		"enter":    {terminalWith(t, "\n"), terminalWith(t, ""), nil, false},
		"eof":      {terminalWith(t, "\x04"), terminalWith(t, ""), nil, false},
		"flag":     {terminalWith(t, "n\n"), terminalWith(t, ""), []string{"--yes"}, true},
		"script":   {null, terminalWith(t, ""), nil, true},
		"captured": {terminalWith(t, "n\n"), null, nil, true},
	} {
		_, err := c.CreateApp(t.Context(), app)
		Check(t, err)
		volume, err := c.CreateVolume(t.Context(), app, api.VolumeRequest{Name: "data", SizeGB: 1})
		Check(t, err)
		root := newRoot(null, test.stderr)
		root.SetIn(test.stdin)
		root.SetArgs(append([]string{"volumes", "destroy", volume.ID, "--app", app}, test.flags...))
		Equal(t, app+": it succeeds", root.ExecuteContext(t.Context()) == nil, test.destroys)
		left, err := c.Volumes(t.Context(), app)
		Check(t, err)
		Equal(t, app+": the volume is gone", len(left) == 0, test.destroys)
	}
}
