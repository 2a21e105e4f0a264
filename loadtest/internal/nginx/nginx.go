// Package nginx runs the system's nginx as a reverse proxy to compare with.
package nginx

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"rouse/internal/localnode"
)

// One worker, with everything that is known to make it fast: no access log,
// and connections on both sides that are never retired. It adds the same
// forwarding fields as Rouse.
const config = `
daemon off;
master_process off;
pid nginx.pid;
error_log error.log;
events { worker_connections 16384; multi_accept on; }
http {
  access_log off;
  keepalive_requests 1000000000;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  upstream app { server %s; keepalive 4096; keepalive_requests 1000000000; }
  server {
    listen %s backlog=4096;
    location / {
      proxy_pass http://app;
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-For "$remote_addr, 127.0.0.1";
      proxy_set_header X-Forwarded-Proto $scheme;
      proxy_set_header X-Forwarded-SSL off;
      proxy_set_header X-Forwarded-Port $server_port;
      proxy_set_header Fly-Client-IP $remote_addr;
      proxy_set_header Fly-Forwarded-Port $server_port;
      proxy_set_header Fly-Region local;
      proxy_set_header Via "1.1 nginx";
      proxy_set_header X-Forwarded-Host $http_host;
    }
  }
}
`

// Find returns the path of nginx, which is often outside a user's PATH.
func Find() (path string, found bool) {
	for _, name := range []string{"nginx", "/usr/sbin/nginx"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, true
		}
	}
	return "", false
}

// Proxy is a running nginx.
type Proxy struct {
	// Name includes the version.
	Name, Addr string
	cmd        *exec.Cmd
}

// Start runs the nginx at path in dir, in front of upstream.
func Start(ctx context.Context, path, dir, upstream string) (*Proxy, error) {
	port, err := localnode.FreePort()
	if err != nil {
		return nil, err
	}
	version, _ := exec.CommandContext(ctx, path, "-v").CombinedOutput()
	_, number, _ := strings.Cut(strings.TrimSpace(string(version)), "/")
	p := &Proxy{Name: "nginx " + number, Addr: "127.0.0.1:" + port}
	if err := os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, config, upstream, p.Addr), 0o600); err != nil {
		return nil, err
	}
	p.cmd = exec.CommandContext(ctx, path, "-p", dir, "-e", "error.log", "-c", "nginx.conf")
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		if conn, err := net.DialTimeout("tcp", p.Addr, time.Second); err == nil {
			return p, conn.Close()
		}
	}
	p.Close()
	log, _ := os.ReadFile(filepath.Join(dir, "error.log"))
	return nil, fmt.Errorf("nginx did not start: %s", log)
}

// PID returns the id of nginx's only process.
func (p *Proxy) PID() int { return p.cmd.Process.Pid }

// Close ends nginx.
func (p *Proxy) Close() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}
