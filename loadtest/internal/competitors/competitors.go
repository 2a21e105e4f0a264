// Package competitors runs other reverse proxies, to race against. Each is set up to be as fast as
// it is known to get: one worker, no log, no metrics, and connections on both sides that are
// never retired. Each adds forwarding fields as Rouse does.
package competitors

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"rouse/internal/lab/localnode"
	"rouse/internal/lab/selfsigned"
)

// Kind is a program with its config.
type Kind struct {
	// Key names it in a report, and Remark tells it from another kind of the same program.
	Key, Variant    string
	program, config string
	version, args   string
}

// Setup is what a peer speaks on each side. All but Nginx and HAProxy heed only Upstream.
type Setup struct {
	// Upstream is the address to which requests go.
	Upstream string
	// Certificate, if set, has the peer end TLS 1.3, and offer HTTP/2 and HTTP/1.1.
	Certificate *selfsigned.Certificate
	// H2C has it take HTTP/2 without TLS, and H2CUpstream has it send that, as gRPC needs.
	H2C, H2CUpstream bool
	// Downloads tunes it for large responses over TLS. UploadWindow, if set, tunes it for large
	// requests, and is the receive window of an HTTP/2 stream in bytes.
	Downloads    bool
	UploadWindow int
	// Clients is how many connections it must be able to take, if that is over 4,096.
	Clients int
}

// Nginx and HAProxy come first of All. The last has Traefik's experimental proxy, which is built on fasthttp.
var (
	Nginx   = Kind{Key: "nginx", program: "nginx", config: "nginx.conf", version: "-v", args: "-p . -e error.log -c nginx.conf"}
	HAProxy = Kind{Key: "haproxy", program: "haproxy", config: "haproxy.cfg", version: "-v", args: "-db -f haproxy.cfg"}
	All     = []Kind{
		Nginx,
		HAProxy,
		{Key: "caddy", program: "caddy", config: "Caddyfile", version: "version", args: "run --config Caddyfile"},
		{Key: "traefik", program: "traefik", config: "routes.toml", version: "version", args: traefikArgs},
		{Key: "traefik_fast", Variant: " with fastProxy", program: "traefik", config: "routes.toml", version: "version", args: traefikArgs + " --experimental.fastproxy"},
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

// Name asks the program for its version, and includes that.
func (k Kind) Name(ctx context.Context) string {
	path, _ := k.Find()
	version, _ := exec.CommandContext(ctx, path, k.version).CombinedOutput()
	return fmt.Sprintf("%s %s%s", k.program, regexp.MustCompile(`\d+\.\d+\.\d+`).Find(version), k.Variant)
}

// Proxy is a running peer.
type Proxy struct {
	// Name includes the version.
	Name, Addr string
	cmd        *exec.Cmd
}

// Start runs it in a new directory under parent.
func (k Kind) Start(ctx context.Context, parent string, setup Setup) (*Proxy, error) {
	path, _ := k.Find()
	dir, err := os.MkdirTemp(parent, k.Key)
	if err != nil {
		return nil, err
	}
	port, err := localnode.FreePort()
	if err != nil {
		return nil, err
	}
	p := &Proxy{Name: k.Name(ctx), Addr: "127.0.0.1:" + port}
	if err := k.writeConfig(dir, port, setup); err != nil {
		return nil, err
	}
	var output strings.Builder
	p.cmd = exec.CommandContext(ctx, path, strings.Fields(strings.ReplaceAll(k.args, "LISTEN", p.Addr))...)
	p.cmd.Dir = dir
	p.cmd.Stderr = &output
	p.cmd.Env = []string{"HOME=" + dir, "OPENSSL_CONF=" + opensslConfig, "GOGC=800"} // those in Go trade memory for speed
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

// Close ends it, and may be called again.
func (p *Proxy) Close() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}
