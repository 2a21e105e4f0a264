//go:build linux

package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"rouse/internal/lab/localnode"
	"rouse/internal/lab/testapp"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/bundle"
)

// endless is a body with no end, which a refusal has to cut short.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte{' '}, len(p))), nil }

func list(count int, format string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = strings.ReplaceAll(format, "#", fmt.Sprint(i+1))
	}
	return strings.Join(items, ",")
}

// bomb is a small bundle that claims to hold a huge file.
func bomb(t *testing.T) string {
	var packed strings.Builder
	zipped := gzip.NewWriter(&packed)
	Check(t, tar.NewWriter(zipped).WriteHeader(&tar.Header{Name: "huge", Size: 1 << 40}))
	Check(t, zipped.Close())
	return packed.String()
}

// The node and the commands have 512 MB of data.
func TestPastALimitComesAClearRefusalUnderACapOnMemory(t *testing.T) {
	capped := []string{FindProgram(t, "prlimit"), "--data=536870912", binary(t)}
	a := newNodeWith(t, capped).deploy("app", settings{})
	const machines = "POST /v1/apps/app/machines"
	config := func(fields string) string {
		return fmt.Sprintf(`{"config":{"image":%q,"init":{"cmd":["x"]},%s}}`, a.machine().Config.Image, fields)
	}
	text := func(size int) string { return strings.Repeat("x", size) }
	for _, c := range [][3]string{
		{"POST /v1/apps", `{"name":"` + text(64) + `"}`, "1 to 63"},
		{"POST /v1/apps", strings.Repeat("[", 1<<20), "not valid"},
		{"POST /v1/apps", text(1<<20 + 1), "over 1 MiB"},
		{"POST /v1/bundles", bomb(t), "more than 8 GiB"},
		{machines, config(`"services":[` + list(17, `{"ports":[{"port":#}]}`) + `]`), "the most are 16 and 64"},
		{machines, config(`"services":[{"checks":[` + list(17, `{"type":"tcp"}`) + `]}]`), "the most is 16"},
		{machines, config(`"metadata":{"k":"` + text(64<<10) + `"}`), "0 to 65536"},
		{machines, config(`"env":{"K":"` + text(128<<10) + `"}`), "120 KiB"},
		{machines, config(`"files":[` + list(101, `{"guest_path":"/f#","raw_value":"eA=="}`) + `]`), "100"},
		{machines, config(`"wake":{"max_machines":1001}`), "0 to 1000"},
		{machines, config(`"wake":{"wake_with":[` + list(17, `"a#"`) + `]}`), "0 to 16"},
		{machines, config(`"guest":{"cpus":1025}`), "0 to 1024"},
		{"POST /v1/apps/app/secrets", `{"values":{"K":"` + text(120<<10+1) + `"}}`, "the most is 122880"},
		{"POST /v1/apps/app/secrets", `{"values":{` + list(501, `"K#":"v"`) + `}}`, "500"},
		{"POST /v1/apps/app/volumes", `{"name":"data","size_gb":16001}`, "16000"},
		{"POST /v1/sql", `{"sql":"SELECT zeroblob(1000000000)"}`, "too big"},
		{"POST /v1/sql", `{"sql":"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i+1 FROM n) SELECT hex(zeroblob(9000)) FROM n"}`, "32 MiB"},
	} {
		method, path, _ := strings.Cut(c[0], " ")
		if got := a.call(method, path, c[1]); got.status/100 != 4 || !strings.Contains(got.body, c[2]) || len(got.body) > 2000 {
			t.Errorf("%s with %.60s: got %d %.300s, want %q", c[0], c[1], got.status, got.body, c[2])
		}
	}
	Equal(t, "a large head", a.request(http.MethodGet, "/", nil, "Large", text(64<<10)).header.Get("Rouse-Error"), "head_too_large")
	Equal(t, "many fields", a.request(http.MethodGet, "/", nil, strings.Split(list(1001, "F#,v"), ",")...).header.Get("Rouse-Error"), "head_too_large")
	Equal(t, "a body larger than the cap", a.request(http.MethodPost, "/sum", io.LimitReader(endless{}, 600<<20)).status, http.StatusOK)

	dir := t.TempDir()
	laughs := "a0: &a0 [x]\n"
	for i := 1; i < 30; i++ {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, list(9, fmt.Sprint("*a", i-1)))
	}
	WriteFiles(t, dir, map[string]string{"laughs.yaml": laughs, "deep.json": strings.Repeat(`{"a":`, 100_000), "deep.toml": "a = " + strings.Repeat("[", 1<<20)})
	Check(t, os.Symlink("/dev/zero", filepath.Join(dir, "endless.toml")))
	for _, name := range []string{"laughs.yaml", "deep.json", "deep.toml", "endless.toml"} {
		Contains(t, run(t, 3, a.Rouse(t.Context(), "config", "validate", "--config", filepath.Join(dir, name))), name)
	}
	imports := a.Rouse(t.Context(), "secrets", "import", "--app", "app")
	imports.Stdin = endless{}
	if output, err := imports.CombinedOutput(); err == nil || strings.Contains(string(output), "out of memory") {
		t.Errorf("endless secrets: %v: %.300s", err, output)
	}
	a.get("/")
}

// BenchmarkGrowth gives a node's CPU time for each thing when there are ten times the usual
// number, as a multiple of that with the usual number.
func BenchmarkGrowth(b *testing.B) {
	type work func(n *localnode.Node, image string, count int)
	each := func(act func(n *localnode.Node, image string, i int) error) work {
		return func(n *localnode.Node, image string, count int) {
			for i := range count {
				Check(b, act(n, image, i))
			}
		}
	}
	create := func(n *localnode.Node, app, image string) error {
		config := testapp.TypicalMachine(app).Config
		config.Image = image
		config.Init.Cmd = []string{"true"}
		_, err := n.Client.CreateMachine(b.Context(), app, api.MachineRequest{SkipLaunch: true, Config: &api.RequestConfig{Config: config}})
		return err
	}
	upload := func(n *localnode.Node, files int) string {
		dir := b.TempDir()
		packed := new(bytes.Buffer)
		for i := range files {
			WriteFiles(b, dir, map[string]string{fmt.Sprint(i%100, "/", i): fmt.Sprint(i)})
		}
		_, err := bundle.Pack(packed, dir)
		Check(b, err)
		image, err := n.Client.Upload(b.Context(), packed)
		Check(b, err)
		return image
	}
	for _, c := range []struct {
		name  string
		usual int
		work  work
	}{
		{"apps", 200, each(func(n *localnode.Node, image string, i int) error {
			_, err := n.Client.CreateApp(b.Context(), fmt.Sprint("app-", i))
			return errors.Join(err, create(n, fmt.Sprint("app-", i), image))
		})},
		{"machines-of-an-app", 50, each(func(n *localnode.Node, image string, _ int) error { return create(n, "app", image) })},
		{"host-names", 200, each(func(n *localnode.Node, _ string, i int) error {
			_, err := n.Client.PutCertificate(b.Context(), fmt.Sprint("n", i, ".example.com"), api.CertificateRequest{App: "app"})
			return err
		})},
		{"files", 2000, func(n *localnode.Node, _ string, count int) { Check(b, create(n, "app", upload(n, count))) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			cost := func(count int) float64 {
				n := &localnode.Node{Command: []string{binary(b)}, Dir: TempDir(b), Flags: []string{"--https", "127.0.0.1:0", "--acme-ca", noAuthority}}
				Check(b, n.Start())
				defer func() { Check(b, n.Stop()) }()
				_, err := n.Client.CreateApp(b.Context(), "app")
				Check(b, err)
				image := upload(n, 0)
				before := cpuSeconds(b, n)
				c.work(n, image, count)
				return (cpuSeconds(b, n) - before) / float64(count)
			}
			usual := cost(c.usual)
			b.ReportMetric(cost(10*c.usual)/usual, "x")
			b.ReportMetric(usual*1e9, "ns/op")
		})
	}
}
