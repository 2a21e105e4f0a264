package microvm

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"rouse/hostd/internal/drivers/guest"
	"rouse/hostd/internal/net/network"
	"rouse/internal/model/machine"
)

// A VMM finds its files under these names, in a directory that is its user's alone.
const (
	kernelFile  = "vmlinux"
	initrdFile  = "initrd"
	imageFile   = "image"
	scratchFile = "scratch"
	volumeFile  = "volume"
	memoryFile  = "memory"
	stateFile   = "state"
)

var errEnded = errors.New("the VM has ended")

// firstUID begins the users of VMMs, far above any that has an account.
const firstUID = 1 << 30

// vmm is one process of Firecracker or QEMU.
type vmm interface {
	// boot and restore start the process through box.spawn, and leave the guest running.
	boot(ctx context.Context) error
	restore(ctx context.Context) error
	// save pauses the guest, and writes stateFile and memoryFile. It gives up soon
	// after ctx ends. Whatever comes of it, resume makes the guest run again.
	save(ctx context.Context) error
	resume() error
}

// vmmProcess is a VMM with its directory, user and console.
type vmmProcess struct {
	vmmConfig
	vmm
	id   string
	size machine.Guest
	uid  int
	// base holds dir, which is deeper under Firecracker's jailer.
	base, dir string
	// root is dir. The VMM could plant links there, which this does not follow out.
	root *os.Root
	// port is nil, and disks and variables are empty, for a trial.
	port      *network.Endpoint
	disks     []string
	variables string

	osProcess *os.Process
	exited    chan struct{} // closed when the process has ended and its console is read
	listening chan struct{}
	onConsole func(line string)

	mu        sync.Mutex // guards lastLines
	lastLines []string
}

func newVMMProcess(s vmmConfig, base, id string, size machine.Guest, uid int) *vmmProcess {
	b := &vmmProcess{vmmConfig: s, id: id, size: size, uid: uid, base: base, exited: make(chan struct{}), listening: make(chan struct{})}
	if s.VMM == machine.QEMU {
		b.vmm = &qemu{vmmProcess: b}
		b.dir = filepath.Join(base, "qemu")
	} else {
		b.vmm = &firecracker{vmmProcess: b}
		b.dir = filepath.Join(base, filepath.Base(s.Program), id, "root")
	}
	return b
}

func (b *vmmProcess) cpus() int { return cmp.Or(b.size.CPUs, 1) }

// linkFiles links the kernel and some disks, by their names in the box, into it.
func (b *vmmProcess) linkFiles(disks map[string]string) (err error) {
	if err := cmp.Or(os.MkdirAll(b.dir, 0o700), os.Chown(b.dir, b.uid, b.uid)); err != nil {
		return err
	}
	files := map[string]string{kernelFile: b.Kernel, initrdFile: b.Initrd}
	maps.Copy(files, disks)
	for name, path := range files {
		if err := os.Link(path, filepath.Join(b.dir, name)); err != nil {
			return fmt.Errorf("the node's directory has to be one file system: %w", err)
		}
		if name == scratchFile || name == volumeFile {
			err = errors.Join(err, os.Chown(path, b.uid, b.uid))
		}
	}
	return err
}

func (b *vmmProcess) commandLine(particular string) string {
	// A panic reboots, which ends the VMM.
	return "console=ttyS0 quiet panic=-1 pci=off cryptomgr.notests i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd " + particular + " " + b.variables
}

// boot returns when the guest's init listens.
func (b *vmmProcess) boot(ctx context.Context, onConsole func(string)) error {
	if err := b.open(onConsole); err != nil {
		return err
	}
	if err := b.vmm.boot(ctx); err != nil {
		return b.explain(err)
	}
	select {
	case <-b.listening:
		return nil
	case <-b.exited:
		return b.explain(errors.New("the VM ended during its boot"))
	case <-ctx.Done():
		return b.explain(errors.New("the VM did not boot in time"))
	}
}

func (b *vmmProcess) restore(ctx context.Context, onConsole func(string)) error {
	if err := b.open(onConsole); err != nil {
		return err
	}
	return b.explain(b.vmm.restore(ctx))
}

func (b *vmmProcess) open(onConsole func(string)) (err error) {
	b.onConsole = onConsole
	b.root, err = os.OpenRoot(b.dir)
	return err
}

func (b *vmmProcess) spawn(cmd *exec.Cmd) error {
	console, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer writer.Close()
	cmd.Stdout = writer
	cmd.Stderr = writer
	cmd.Env = []string{}
	if err := cmd.Start(); err != nil {
		console.Close()
		return err
	}
	b.osProcess = cmd.Process
	go func() {
		defer close(b.exited)
		defer console.Close()
		b.readConsole(console)
		_ = b.osProcess.Kill() // one that has closed its output is of no use
		_ = cmd.Wait()         // the guest's init has the status that matters
	}()
	return nil
}

func (b *vmmProcess) readConsole(console *os.File) {
	const kept = 3
	lines := bufio.NewReader(console)
	listening := sync.OnceFunc(func() { close(b.listening) })
	for {
		text, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		if line := strings.TrimSpace(string(text)); strings.Contains(line, guest.Listening) {
			listening()
		} else if line != "" {
			b.onConsole(line)
			b.mu.Lock()
			b.lastLines = append(b.lastLines[max(len(b.lastLines)-kept+1, 0):], line)
			b.mu.Unlock()
		}
	}
}

// explain ends the VMM after an error, and adds its last words.
func (b *vmmProcess) explain(err error) error {
	if err == nil {
		return nil
	}
	b.kill()
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.lastLines) == 0 {
		return err
	}
	return fmt.Errorf("%w: %s", err, strings.Join(b.lastLines, " | "))
}

// kill returns when the VMM has ended.
func (b *vmmProcess) kill() {
	if b.osProcess != nil {
		_ = b.osProcess.Kill() // it may have ended
		<-b.exited
	}
}

func (b *vmmProcess) end() {
	b.kill()
	if b.root != nil {
		b.root.Close()
	}
}
