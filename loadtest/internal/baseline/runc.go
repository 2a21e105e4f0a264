package baseline

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Runc is `runc run` at its cheapest: its default config, on a plain directory, with no
// network of its own, no limits and no seccomp filter.
type Runc struct{ program, dir string }

// NewRunc writes a bundle into dir, whose rootfs is there already.
func NewRunc(dir string, args, env []string) (*Runc, error) {
	r := &Runc{"runc", dir}
	if _, err := exec.LookPath(r.program); err != nil {
		r.program = "/usr/sbin/runc"
	}
	if output, err := r.command("spec").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("runc spec: %w: %s", err, output)
	}
	var spec specs.Spec
	path := filepath.Join(dir, "config.json")
	config, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(config, &spec)
	}
	if err != nil {
		return nil, err
	}
	spec.Process.Terminal = false
	spec.Process.Args = args
	spec.Process.Env = env
	spec.Linux.Namespaces = slices.DeleteFunc(spec.Linux.Namespaces, func(n specs.LinuxNamespace) bool { return n.Type == specs.NetworkNamespace })
	if config, err = json.Marshal(spec); err != nil {
		return nil, err
	}
	return r, os.WriteFile(path, config, 0o600)
}

func (r *Runc) command(args ...string) *exec.Cmd {
	cmd := exec.Command(r.program, append([]string{"--root", filepath.Join(r.dir, "runc")}, args...)...)
	cmd.Dir = r.dir
	return cmd
}

// Run times a container until ask has its answer. It learns that the app listens from
// its output, so no polling slows it.
func (r *Runc) Run(ctx context.Context, pause time.Duration, ask func(context.Context) error) (time.Duration, error) {
	id := "floor-" + rand.Text()
	cmd := r.command("run", id)
	output, err := cmd.StdoutPipe()
	if err != nil {
		return 0, err
	}
	return timeUntilResponse(ctx, cmd, pause, func(ctx context.Context) error {
		if _, err := output.Read(make([]byte, 1)); err != nil {
			return fmt.Errorf("the app under runc did not listen: %w", err)
		}
		return ask(ctx)
	}, func() {
		if r.command("kill", id, "KILL").Run() != nil {
			_ = cmd.Process.Kill()
		}
	})
}
