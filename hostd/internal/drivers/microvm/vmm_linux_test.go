package microvm

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"rouse/hostd/internal/drivers/guest"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// The tests in this package need no VMM. The drivers' conformance suite in e2e runs real ones.

// scriptVMM is a VMM whose whole life is a shell script.
type scriptVMM struct {
	vmm
	process *vmmProcess
	script  string
}

func (s scriptVMM) boot(context.Context) error {
	return s.process.spawn(exec.Command("/bin/sh", "-c", s.script))
}

// newProcess returns a VMM that has not started, with an open directory and 16 MB of memory.
func newProcess(t *testing.T, script string) *vmmProcess {
	p := newVMMProcess(vmmConfig{VMM: machine.QEMU}, t.TempDir(), "id", machine.Guest{MemoryMB: 16}, os.Getuid())
	p.vmm = scriptVMM{process: p, script: script}
	Check(t, os.MkdirAll(p.dir, 0o700))
	Check(t, p.open(func(string) {}))
	t.Cleanup(p.end)
	return p
}

func TestABootEndsWhenTheInitListens(t *testing.T) {
	p := newProcess(t, "echo kernel noise; echo '"+guest.Listening+"'; exec /bin/sleep 600")
	var console []string
	Check(t, p.boot(t.Context(), func(line string) { console = append(console, line) }, p.listening))
	Equal(t, "the console", strings.Join(console, "|"), "kernel noise")
}

func TestALongConsoleLineIsSplitBetweenCharacters(t *testing.T) {
	long := "x" + strings.Repeat("é", 3000)
	p := newProcess(t, "echo "+long+"; echo '"+guest.Listening+"'; exec /bin/sleep 600")
	var console string
	Check(t, p.boot(t.Context(), func(line string) { console += strings.ToValidUTF8(line, "?") }, p.listening))
	Equal(t, "the line is whole", console == long, true)
}

func TestAFailedBootQuotesTheConsolesLastLines(t *testing.T) {
	p := newProcess(t, "for n in 1 2 3 4; do echo line $n; done")
	ErrorContains(t, p.boot(t.Context(), func(string) {}, p.listening), "the VM ended during its boot: line 2 | line 3 | line 4")
}

func TestABootThatTakesTooLongKillsTheVMM(t *testing.T) {
	p := newProcess(t, "echo booting; exec /bin/sleep 600")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ErrorContains(t, p.boot(ctx, func(string) { cancel() }, p.listening), "the VM did not boot in time: booting")
	Equal(t, "the VMM's state", ProcessState(p.osProcess.Pid), "")
}

func TestMachinesThatNoVMCanRunAreRefused(t *testing.T) {
	for want, config := range map[string]machine.Config{
		"at least 128 MB": {Guest: machine.Guest{MemoryMB: 64}},
		"at most 32 CPUs": {Guest: machine.Guest{CPUs: 33}},
		"init has port 1": {Services: []machine.Service{{InternalPort: guest.ControlPort}}},
	} {
		ErrorContains(t, new(Driver).Accept(&config), want)
	}
}
