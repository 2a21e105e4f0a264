// Package peers runs other reverse proxies, to race against. Each is set up to be as fast as
// it is known to get: one worker, no log, no metrics, and connections on both sides that are
// never retired. Each adds forwarding fields as Rouse does.
package peers

import (
	"context"
	"embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"rouse/internal/localnode"
)

//go:embed configs
var configs embed.FS

// Kind is a program with its config.
type Kind struct {
	// Key names it in a report, and Remark tells it from another kind of the same program.
	Key, Remark     string
	program, config string
	version, args   string
}

// Nginx comes first of All. The last has Traefik's experimental proxy, which is built on fasthttp.
var (
	Nginx = Kind{Key: "nginx", program: "nginx", config: "nginx.conf", version: "-v", args: "-p . -e error.log -c nginx.conf"}
	All   = []Kind{
		Nginx,
		{Key: "haproxy", program: "haproxy", config: "haproxy.cfg", version: "-v", args: "-db -f haproxy.cfg"},
		{Key: "caddy", program: "caddy", config: "Caddyfile", version: "version", args: "run --config Caddyfile"},
		{Key: "traefik", program: "traefik", config: "routes.toml", version: "version", args: traefikArgs},
		{Key: "traefik_fast", Remark: " with fastProxy", program: "traefik", config: "routes.toml", version: "version", args: traefikArgs + " --experimental.fastproxy"},
	}
)

const traefikArgs = "--global.checknewversion=false --global.sendanonymoususage=false --entrypoints.web.address=LISTEN " +
	"--providers.file.filename=routes.toml --serverstransport.maxidleconnsperhost=4096"

// Find returns the program's path. Some are often outside a user's PATH.
func (k Kind) Find() (path string, found bool) {
	for _, name := range []string{k.program, "/usr/sbin/" + k.program} {
		if path, err := exec.LookPath(name); err == nil {
			return path, true
		}
	}
	return "", false
}

// Proxy is a running peer.
type Proxy struct {
	// Name includes the version.
	Name, Addr string
	cmd        *exec.Cmd
}

// Start runs it in a new directory under parent, in front of upstream.
func (k Kind) Start(ctx context.Context, parent, upstream string) (*Proxy, error) {
	path, _ := k.Find()
	dir, err := os.MkdirTemp(parent, k.Key)
	if err != nil {
		return nil, err
	}
	port, err := localnode.FreePort()
	if err != nil {
		return nil, err
	}
	version, _ := exec.CommandContext(ctx, path, k.version).CombinedOutput()
	p := &Proxy{Name: fmt.Sprintf("%s %s%s", k.program, regexp.MustCompile(`\d+\.\d+\.\d+`).Find(version), k.Remark), Addr: "127.0.0.1:" + port}
	fill := strings.NewReplacer("LISTEN", p.Addr, "UPSTREAM", upstream, "PORT", port).Replace
	config, _ := configs.ReadFile("configs/" + k.config) // it is embedded
	if err := os.WriteFile(filepath.Join(dir, k.config), []byte(fill(string(config))), 0o600); err != nil {
		return nil, err
	}
	var output strings.Builder
	p.cmd = exec.CommandContext(ctx, path, strings.Fields(fill(k.args))...)
	p.cmd.Dir, p.cmd.Env, p.cmd.Stderr = dir, []string{"HOME=" + dir, "GOGC=800"}, &output // those in Go trade memory for speed
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		if conn, err := net.DialTimeout("tcp", p.Addr, time.Second); err == nil {
			return p, conn.Close()
		}
	}
	p.Close()
	return nil, fmt.Errorf("%s did not start: %s", p.Name, &output)
}

// PID returns the id of its only process.
func (p *Proxy) PID() int { return p.cmd.Process.Pid }

// Close ends it.
func (p *Proxy) Close() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}
