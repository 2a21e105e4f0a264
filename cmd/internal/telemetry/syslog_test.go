package telemetry

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"rouse/hostd"
	. "rouse/internal/lab/testenv"
)

// rsyslogConfig listens on loopback, and writes what it has parsed of each message to a file.
const rsyslogConfig = `
global(workDirectory="{dir}" maxMessageSize="32k" defaultNetstreamDriverCAFile="{clientCert}"
	defaultNetstreamDriverCertFile="{cert}" defaultNetstreamDriverKeyFile="{key}")
template(name="parsed" type="string"
	string="%pri-text%|%timereported:::date-rfc3339%|%hostname%|%app-name%|%procid%|%msgid%|%structured-data%|%msg%\n")
{input}
action(type="omfile" file="{dir}/received" template="parsed")
`

var rsyslogInputs = map[string]string{
	syslogUDP: `module(load="imudp") input(type="imudp" address="127.0.0.1" port="{port}")`,
	syslogTCP: `module(load="imtcp") input(type="imtcp" address="127.0.0.1" port="{port}")`,
	syslogTLS: `module(load="imtcp" streamDriver.name="gtls" streamDriver.mode="1" streamDriver.authMode="x509/certvalid")
		input(type="imtcp" address="127.0.0.1" port="{port}")`,
}

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	defer listener.Close()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

func startRsyslog(t *testing.T, program, dir string) (stop func()) {
	cmd := exec.Command(program, "-n", "-iNONE", "-f", filepath.Join(dir, "rsyslog.conf"))
	cmd.Stderr = t.Output()
	Check(t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func TestRsyslogParsesEachLineAndMissesNoneAcrossItsRestart(t *testing.T) {
	program := FindProgram(t, "rsyslogd")
	for scheme, input := range rsyslogInputs {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			port := freePort(t)
			server := SelfSign(t, time.Hour, "127.0.0.1")
			client := SelfSign(t, time.Hour, "host-1")
			config := Config{LogsURL: scheme + "://127.0.0.1:" + port}
			if scheme == syslogTLS {
				if drivers, _ := filepath.Glob("/usr/lib*/*/rsyslog/lmnsd_gtls.so"); len(drivers) == 0 {
					Skip(t, "rsyslog lacks its GnuTLS driver: install rsyslog-gnutls")
				}
				config = Config{LogsURL: config.LogsURL, CAFile: server.CertFile, CertFile: client.CertFile, KeyFile: client.KeyFile}
			}
			fill := strings.NewReplacer("{dir}", dir, "{port}", port, "{cert}", server.CertFile, "{key}", server.KeyFile, "{clientCert}", client.CertFile)
			WriteFiles(t, dir, map[string]string{"rsyslog.conf": fill.Replace(strings.Replace(rsyslogConfig, "{input}", input, 1))})

			sink := open(t, config).LogSink
			deliver := func(stream, priority, text string) {
				Eventually(t, "the line is sent", func() bool {
					_, err := sink.Send(t.Context(), []hostd.ShippedLine{line("m1", stream, text)})
					return err == nil
				})
				want := fmt.Sprintf(`%s|2026-03-01T12:00:00.123456Z|host-1|shop|m1|%s|[rouse@32473 app="shop" machine="m1" region="ams" host="host-1" stream="%[2]s"]|%s`, priority, stream, text)
				Eventually(t, "rsyslog has the line", func() bool {
					received, _ := os.ReadFile(filepath.Join(dir, "received"))
					return strings.Contains(string(received), want+"\n")
				})
			}
			stop := startRsyslog(t, program, dir)
			deliver("stdout", "user.info", `12 <0>1 [not="data"] é`)
			deliver("rouse", "user.notice", strings.Repeat("x", 16<<10))
			stop()
			startRsyslog(t, program, dir)
			deliver("stderr", "user.err", "after the restart")
		})
	}
}

func TestASendToAReceiverThatReadsNothingEndsWithItsContext(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	defer listener.Close()
	sink := open(t, Config{LogsURL: "syslog+tcp://" + listener.Addr().String()}).LogSink
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err = sink.Send(ctx, slices.Repeat([]hostd.ShippedLine{line("m", "stdout", strings.Repeat("x", 16<<10))}, 1000))
	ErrorContains(t, err, "timeout")
}
