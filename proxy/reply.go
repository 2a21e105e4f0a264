package proxy

import (
	"bytes"
	"cmp"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"rouse/internal/machine"
)

const (
	wellKnown     = "/.well-known/"
	readyPath     = wellKnown + "rouse/ready"
	challengePath = wellKnown + "acme-challenge/"
)

// reply is a response of the proxy's own.
type reply struct {
	status int
	// fields alternates names and values.
	fields []string
	body   string
	// contentType is plain text by default.
	contentType string
}

func (r reply) allFields(yield func(name, value string) bool) {
	common := []string{
		"Date", time.Now().UTC().Format(http.TimeFormat), "Content-Type", cmp.Or(r.contentType, "text/plain; charset=utf-8"),
		"X-Content-Type-Options", "nosniff", "Cache-Control", "no-store",
	}
	if r.status != http.StatusNoContent {
		common = append(common, "Content-Length", strconv.Itoa(len(r.body)))
	}
	for field := range slices.Chunk(slices.Concat(r.fields, common), 2) {
		if !yield(field[0], field[1]) {
			return
		}
	}
}

func (f *failure) reply() reply {
	r := reply{status: f.status, fields: []string{"Rouse-Error", f.code}, body: f.code + ": " + f.message + "\n"}
	if f.status == http.StatusServiceUnavailable {
		r.fields = append(r.fields, "Retry-After", strconv.Itoa(int(max(time.Until(f.retryAt), 0)/time.Second+1)))
	}
	return r
}

// answerWellKnown reports whether the request was for the edge itself. A challenge
// that is not the cluster's goes on to the app.
func (c *client) answerWellKnown() bool {
	if !bytes.HasPrefix(c.req.Target, []byte(wellKnown)) || c.caller.App != "" {
		return false
	}
	path, _, _ := strings.Cut(string(c.req.Target), "?")
	if path == readyPath {
		if err := c.proxy.Ready(); err != nil {
			c.answer(newFailure(http.StatusServiceUnavailable, "not_ready", err.Error()).reply())
		} else {
			c.answer(reply{status: http.StatusOK, body: "ready\n"})
		}
		return true
	}
	token, isChallenge := strings.CutPrefix(path, challengePath)
	if !isChallenge {
		return false
	}
	name, _ := hostName(c.req.Host)
	proof := c.proxy.certs.ChallengeAnswer(strings.ToLower(string(name)), token)
	if proof != "" {
		c.answer(reply{status: http.StatusOK, body: proof})
	}
	return proof != ""
}

// redirectToHTTPS reports whether the app wants that, and it could be done. An edge
// without TLS would send the visitor nowhere, unless a proxy before it has some.
func (c *client) redirectToHTTPS(port *machine.Port) bool {
	if port == nil || !port.ForceHTTPS || c.caller.App != "" {
		return false
	}
	way, securePort := forwarding{secure: c.secure}, int(c.proxy.securePort.Load())
	if c.trusted {
		way = c.through(c.proxy.opts.TrustedProxies, c.req.Fields)
	}
	if way.secure || !way.stated && securePort == 0 {
		return false
	}
	name, hasPort := hostName(c.req.Host)
	location := string(name)
	// A visitor that has named no port has come through 80, and 443 will be there too.
	if hasPort && !way.stated && securePort != machine.PortHTTPS {
		location = net.JoinHostPort(location, strconv.Itoa(securePort))
	}
	location = "https://" + location + strings.TrimPrefix(string(c.req.Target), "*")
	c.answer(reply{status: http.StatusMovedPermanently, fields: []string{"Location", location}})
	return true
}
