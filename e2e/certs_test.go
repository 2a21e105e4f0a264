//go:build linux

package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// noAuthority keeps a node from ever ordering from a public one.
const noAuthority = "https://127.0.0.1:1/"

func (n *node) importCertificate(hostname string, flags ...string) SelfSigned {
	n.t.Helper()
	own := SelfSign(n.t, time.Hour, hostname)
	Contains(n.t, n.rouse(append([]string{"certs", "add", hostname, "--cert", own.CertFile, "--key", own.KeyFile}, flags...)...), "imported", "ready")
	return own
}

// fails runs a command that must not succeed, and checks what it says.
func (n *node) fails(want string, args ...string) {
	n.t.Helper()
	output, err := n.Rouse(n.t.Context(), args...).CombinedOutput()
	Contains(n.t, string(output), want)
	if err == nil {
		n.t.Errorf("rouse %s succeeded", strings.Join(args, " "))
	}
}

type dialer func(ctx context.Context, network, addr string) (net.Conn, error)

func dialTo(addr string) dialer {
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", addr)
	}
}

// browser makes a new connection for each request, and follows no redirect.
func browser(dial dialer, roots *x509.CertPool) *http.Client {
	return &http.Client{
		Timeout: Patience, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true, DisableKeepAlives: true},
	}
}

// wantNowhere checks that no file of the node's has the text, leaving out machines' disks and memory.
func (n *node) wantNowhere(what, text string) {
	n.t.Helper()
	Check(n.t, filepath.WalkDir(n.Dir, func(path string, entry fs.DirEntry, err error) error {
		if info, _ := os.Lstat(path); err == nil && info != nil && entry.Type().IsRegular() && info.Size() < 64<<20 {
			if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) || hasInBase64(content, text) {
				n.t.Errorf("%s has %s", path, what)
			}
		}
		return nil
	}))
}

func TestImportedCertificatesServeAndOneThatIsMissingCostsNoOther(t *testing.T) {
	n := newNode(t, "--https", "127.0.0.1:0", "--domain", "apps.example")
	roots := x509.NewCertPool()
	var keyLines []string
	for _, name := range []string{"a", "b", "c", "d"} {
		n.deploy(name, settings{service: "force_https = true"})
		own := n.importCertificate(name+".example", "--app", name)
		roots.AddCert(own.Leaf)
		keyLines = append(keyLines, strings.Split(own.Key, "\n")[2])
	}
	visit := func(url string) answer { return read(browser(dialTo(n.HTTPS), roots).Get(url)) }
	Contains(t, visit("https://a.apps.example/").body, "unrecognized name")
	roots.AddCert(n.importCertificate("*.apps.example").Leaf)
	roots.AddCert(n.importCertificate("*.b.example", "--app", "b").Leaf)
	Contains(t, visit("https://a.apps.example/env").body, "FLY_APP_NAME=a")
	Contains(t, visit("https://any.b.example/env").body, "FLY_APP_NAME=b")
	Contains(t, visit("https://a.example/fields").body, "Via: 2 rouse", "X-Forwarded-Proto: https")
	Equal(t, "the redirect", read(browser(dialTo(n.HTTP), nil).Get("http://a.example/x?y")).header.Get("Location"), "https://a.example/x?y")

	other := SelfSign(t, time.Hour, "other.example")
	expired := SelfSign(t, -time.Minute, "e.example")
	n.fails(`is for ["other.example"], and not for e.example`, "certs", "add", "e.example", "-a", "a", "--cert", other.CertFile, "--key", other.KeyFile)
	n.fails("private key does not match", "certs", "add", "other.example", "-a", "a", "--cert", other.CertFile, "--key", expired.KeyFile)
	n.fails("expired at", "certs", "add", "e.example", "-a", "a", "--cert", expired.CertFile, "--key", expired.KeyFile)
	n.fails("belongs to b", "certs", "add", "B.example.", "-a", "a")
	n.fails("where an app named b answers", "certs", "add", "b.apps.example", "-a", "a")
	n.fails("cannot be ordered", "certs", "add", "*.a.example", "-a", "a")
	n.fails("with no scheme", "certs", "add", "https://a.example", "-a", "a")

	n.rouse("certs", "remove", "d.example")
	n.rouse("certs", "add", "d.example", "--app", "d")
	n.rouse("certs", "add", "c.example", "--app", "c") // its imported one serves until another is issued
	Check(t, n.Stop())
	Check(t, n.Start())
	for _, name := range []string{"a", "b", "c"} {
		Contains(t, visit("https://"+name+".example/env").body, "FLY_APP_NAME="+name)
	}
	Contains(t, visit("https://d.example/").body, "unrecognized name")
	Eventually(t, "the status names it", func() bool { return strings.Contains(n.rouse("status", "d"), "the last order failed") })
	for _, line := range keyLines {
		n.wantNowhere("a private key", line)
	}

	Check(t, n.Client.DeleteApp(t.Context(), "b"))
	Equal(t, "a deleted app's names", strings.Count(n.rouse("certs", "list"), "b.example"), 0)
}

func TestH2loadWakesAnAppAndLosesNoRequest(t *testing.T) {
	detectRaces(t)
	h2load := FindProgram(t, "h2load")
	n := newNode(t, "--https", "127.0.0.1:0")
	a := n.deploy("web", settings{service: stops + limits(5, 10), wake: "idle = '200ms'"})
	body := n.importCertificate("web.localhost", "--app", "web").CertFile
	for _, args := range [][]string{{"--connect-to", n.HTTP, "http://web.localhost/"}, {"--connect-to", n.HTTPS, "-d", body, "https://web.localhost/echo"}} {
		a.await(machine.Stopped)
		output, err := exec.CommandContext(t.Context(), h2load, append([]string{"-n", "600", "-c", "3", "-m", "40", "-T", "60"}, args...)...).CombinedOutput()
		Check(t, err)
		Contains(t, string(output), "Application protocol: h2", "600 succeeded, 0 failed", "600 2xx")
	}
}

func TestAnyEdgeAnswersAChallengeAndRenewalNeedsNoRestart(t *testing.T) {
	for _, challenge := range []string{"http", "tls"} {
		t.Run(challenge, func(t *testing.T) {
			t.Parallel()
			// The authority can reach only one port of one edge, as anycast might have it.
			front := newForwarder(t)
			ports := map[string]int{challenge: front.port, map[string]string{"http": "tls", "tls": "http"}[challenge]: 1}
			ca := startPebble(t, "127.0.0.1", "127.0.0.1", ports["http"], ports["tls"], 9*time.Second)
			flags := " --https 127.0.0.1:0 " + strings.Join(ca.flags, " ")
			c := newClusterOn(t, nil, "one ams"+flags, "two ams"+flags)
			one := c.nodes["one"]
			two := c.nodes["two"]
			front.to.Store(map[string]*string{"http": &one.HTTP, "tls": &one.HTTPS}[challenge])

			a := one.deploy("shop", settings{})
			for _, name := range []string{"unregistered.example", "shop.localhost"} {
				Contains(t, read(browser(dialTo(two.HTTPS), ca.roots).Get("https://"+name)).body, "unrecognized name")
			}
			const name = "shop.example" // whose lot falls to the other edge
			a.rouse("certs", "add", name, "--app", "shop")
			serial := func(n *node) string {
				resp, err := browser(dialTo(n.HTTPS), ca.roots).Get("https://" + name)
				if err != nil {
					return ""
				}
				defer resp.Body.Close()
				return fmt.Sprint(resp.StatusCode, " ", resp.TLS.PeerCertificates[0].SerialNumber)
			}
			var first string
			Eventually(t, "both serve it", func() bool { first = serial(one); return strings.HasPrefix(first, "200 ") && serial(two) == first })
			Eventually(t, "both serve its successor", func() bool { next := serial(one); return next != first && next != "" && serial(two) == next })
			Equal(t, "who ordered", fmt.Sprint(one.logged("a certificate was"), two.logged("a certificate was issued")), "false true")
			Equal(t, "the names that were ordered", ca.lookedUp(), name+".")
			two.wantNowhere("a private key", "PRIVATE KEY-----")
		})
	}
}
