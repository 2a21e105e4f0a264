package telemetry

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"rouse/hostd"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/proxy"
)

var printedAt = time.Date(2026, 3, 1, 12, 0, 0, 123456789, time.UTC)

func line(id, stream, text string) hostd.ShippedLine {
	return hostd.ShippedLine{App: "shop", LogLine: machine.LogLine{Time: printedAt, Machine: id, Stream: stream, Text: text}}
}

// fixture is the outputs of the node host-1 in ams. Its log may be read after Close.
type fixture struct {
	*Outputs
	t        *testing.T
	log      bytes.Buffer
	registry *prometheus.Registry
}

func open(t *testing.T, config Config) *fixture {
	f := &fixture{t: t, registry: prometheus.NewRegistry()}
	var err error
	f.Outputs, err = Open(config, cluster.Node{Name: "host-1", Region: "ams"}, slog.New(slog.NewTextHandler(&f.log, nil)), f.registry)
	Check(t, err)
	t.Cleanup(f.Close)
	return f
}

func (f *fixture) counter(name string) int {
	families, err := f.registry.Gather()
	Check(f.t, err)
	for _, family := range families {
		if family.GetName() == name {
			return int(family.GetMetric()[0].GetCounter().GetValue())
		}
	}
	f.t.Fatalf("there is no metric %s", name)
	return 0
}

func serve(t *testing.T, handler http.HandlerFunc) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// decode reads a request with the protocol's generated code. LogsData and TracesData are defined
// to be the same on the wire as the export requests, whose packages would bring in gRPC's gateway.
func decode(t *testing.T, r *http.Request, into proto.Message) {
	var body []byte
	unzipped, err := gzip.NewReader(r.Body)
	if err == nil {
		body, err = io.ReadAll(unzipped)
	}
	if err == nil {
		err = proto.Unmarshal(body, into)
	}
	if err != nil {
		t.Errorf("the request cannot be decoded: %v", err)
	}
}

func describe(attributes []*commonpb.KeyValue) (text string) {
	for _, attribute := range attributes {
		text += attribute.GetKey() + "=" + attribute.GetValue().GetStringValue() + " "
	}
	return text
}

func TestLinesGoAsOTLPLogRecords(t *testing.T) {
	got := make(chan []string, 1)
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		var logs logspb.LogsData
		decode(t, r, &logs)
		seen := []string{r.URL.Path + " " + r.Header.Get("Content-Type") + " " + r.Header.Get("Authorization")}
		for _, resource := range logs.GetResourceLogs() {
			seen = append(seen, describe(resource.GetResource().GetAttributes()))
			for _, record := range resource.GetScopeLogs()[0].GetLogRecords() {
				Equal(t, "the time", record.GetTimeUnixNano(), uint64(printedAt.UnixNano()))
				seen = append(seen, describe(record.GetAttributes())+record.GetBody().GetStringValue())
			}
		}
		got <- seen
	})
	f := open(t, Config{LogsURL: url, LogsHeaders: "Authorization=Basic%20aGk=, X-Scope=1"})
	_, err := f.LogSink.Send(t.Context(), []hostd.ShippedLine{line("m1", "stdout", "é"), line("m1", "stderr", "bad \xff"), line("m2", "rouse", "")})
	Check(t, err)
	Same(t, "the request", <-got, []string{
		"/v1/logs application/x-protobuf Basic aGk=",
		"service.name=shop service.instance.id=m1 cloud.region=ams host.name=host-1 ",
		"log.iostream=stdout é",
		"log.iostream=stderr bad \uFFFD",
		"service.name=shop service.instance.id=m2 cloud.region=ams host.name=host-1 ",
		"log.iostream=rouse ",
	})
}

func TestOnlyARefusalOfTheDataIsFinalAndNoErrorHasTheCredential(t *testing.T) {
	for answer, want := range map[string]string{
		"HTTP/1.1 200 OK\r\n\r\n":                        "0 rejected",
		"HTTP/1.1 200 OK\r\n\r\n\x0a\x02\x08\x01":        "1 rejected",
		"HTTP/1.1 400 hunter2\r\n\r\nhunter2":            "2 rejected",
		"HTTP/1.1 401 hunter2\r\n\r\nhunter2":            "answered 401 Unauthorized",
		"HTTP/1.1 503 hunter2\r\n\r\n":                   "answered 503",
		"HTTP/1.1 307 Moved\r\nLocation: /other\r\n\r\n": "answered 307",
		"hunter2\r\n\r\n":                                "no valid HTTP response",
	} {
		f := open(t, Config{LogsHeaders: "Api-Key=hunter2", LogsURL: serve(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			conn, _, err := http.NewResponseController(w).Hijack()
			if err == nil {
				fmt.Fprint(conn, answer)
				conn.Close()
			}
		})})
		rejected, err := f.LogSink.Send(t.Context(), []hostd.ShippedLine{line("m", "stdout", "a"), line("m", "stdout", "b")})
		outcome := fmt.Sprint(rejected, " rejected")
		if err != nil {
			outcome = err.Error()
		}
		Contains(t, outcome, want)
		Equal(t, "the credential is shown", strings.Contains(outcome+f.log.String(), "hunter2"), false)
	}
}

func TestSpansAreSentAgainAfterAFailure(t *testing.T) {
	got := make(chan *tracepb.ResourceSpans, 2)
	var failed atomic.Bool
	f := open(t, Config{TracesURL: serve(t, func(w http.ResponseWriter, r *http.Request) {
		if !failed.Swap(true) || r.URL.Path != "/v1/traces" {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		var traces tracepb.TracesData
		decode(t, r, &traces)
		for _, resource := range traces.GetResourceSpans() {
			got <- resource
		}
	})})
	f.OnWakeSpan(proxy.WakeSpan{
		TraceID: [16]byte{1}, ParentID: [8]byte{2}, TraceState: "a=1",
		Start: printedAt, End: printedAt.Add(time.Second), App: "shop", Machine: "m", From: "stopped",
	})
	f.OnWakeSpan(proxy.WakeSpan{Start: printedAt, End: printedAt, App: "shop", Error: "wake_timeout"})
	Eventually(t, "both are shipped", func() bool { return f.counter("rouse_traces_shipped_spans_total") == 2 })

	resource := <-got
	Equal(t, "the resource", describe(resource.GetResource().GetAttributes()), "service.name=shop service.instance.id=m cloud.region=ams host.name=host-1 ")
	child := resource.GetScopeSpans()[0].GetSpans()[0]
	Equal(t, "its parent", fmt.Sprintf("%x %x %s", child.GetTraceId(), child.GetParentSpanId(), child.GetTraceState()), "01000000000000000000000000000000 0200000000000000 a=1")
	Equal(t, "the span", fmt.Sprintln(child.GetName(), child.GetKind(), len(child.GetSpanId()), describe(child.GetAttributes())), "wake SPAN_KIND_INTERNAL 8 rouse.wake.from=stopped \n")
	Equal(t, "its length", child.GetEndTimeUnixNano()-child.GetStartTimeUnixNano(), uint64(time.Second))
	root := (<-got).GetScopeSpans()[0].GetSpans()[0]
	Equal(t, "a failed root", fmt.Sprintln(len(root.GetTraceId()), len(root.GetParentSpanId()), root.GetStatus().GetCode(), root.GetStatus().GetMessage()), "16 0 STATUS_CODE_ERROR wake_timeout\n")
}

func TestBadSettingsNameTheirCauseAndQuoteNoCredential(t *testing.T) {
	for want, config := range map[string]Config{
		"--ship-logs is not a URL":               {LogsURL: "hunter2:4318"},
		"put credentials in ROUSE_SHIP_LOGS":     {LogsURL: "https://me:hunter2@127.0.0.1"},
		"put credentials in ROUSE_SHIP_TRACES":   {TracesURL: "https://127.0.0.1/?key=hunter2"},
		"or with syslog+udp://":                  {LogsURL: "grpc://127.0.0.1"},
		"--ship-traces must begin with http":     {TracesURL: "syslog+udp://127.0.0.1"},
		"the port in --ship-logs":                {LogsURL: "syslog+tcp://127.0.0.1:70000"},
		"ROUSE_SHIP_LOGS_HEADERS cannot be set":  {LogsURL: "syslog+tcp://127.0.0.1", LogsHeaders: "a=hunter2"},
		"header 2 in ROUSE_SHIP_LOGS_HEADERS":    {LogsURL: "http://127.0.0.1", LogsHeaders: "a=b,Authorization: hunter2"},
		"--ship-cert and --ship-key go together": {LogsURL: "https://127.0.0.1", CertFile: "cert.pem"},
		"need an https:// or syslog+tls:// URL":  {LogsURL: "syslog+tcp://127.0.0.1", CAFile: SelfSign(t, time.Hour, "ca").CertFile},
	} {
		err := config.Validate()
		ErrorContains(t, err, want)
		Equal(t, "the credential is quoted", strings.Contains(err.Error(), "hunter2"), false)
	}
}
