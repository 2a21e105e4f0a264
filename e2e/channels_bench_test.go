//go:build linux

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"rouse/internal/lab/localnode"
	. "rouse/internal/lab/testenv"
)

// onEachPath runs a benchmark through the API of a machine's host, and through that of another node.
func onEachPath(b *testing.B, run func(b *testing.B, via *localnode.Node)) {
	c := &localnode.Cluster{Command: []string{binary(b)}, Dir: TempDir(b)}
	b.Cleanup(func() { Check(b, c.Stop()) })
	host, hostErr := c.Add("host", "ams")
	other, otherErr := c.Add("other", "ams", "--roles", "edge")
	Check(b, errors.Join(hostErr, otherErr))
	Check(b, c.Start(b.Context()))
	dir := b.TempDir()
	WriteFiles(b, dir, map[string]string{"rouse.toml": "app = 'shell'\nconsole_command = 'sh -c \"stty raw -echo; echo ready; exec cat\"'\nprocesses.app = 'sleep 1d'\n"})
	Check(b, host.Deploy(b.Context(), dir))
	defer func() { Check(b, host.Client.DeleteApp(b.Context(), "shell")) }()
	b.Run("host", func(b *testing.B) { run(b, host) })
	b.Run("other", func(b *testing.B) { run(b, other) })
}

func loopbackPair(b *testing.B) (near, far net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(b, err)
	defer listener.Close()
	near, err = net.Dial("tcp", listener.Addr().String())
	Check(b, err)
	far, err = listener.Accept()
	Check(b, err)
	return near, far
}

// BenchmarkKeystroke types on a terminal that runs `rouse console`, where a program in the machine
// echoes each key. Each key is also sent over a bare connection, which is the round trip.
func BenchmarkKeystroke(b *testing.B) {
	onEachPath(b, func(b *testing.B, via *localnode.Node) {
		console := via.Rouse(b.Context(), "console", "-a", "shell")
		keyboard, err := pty.Start(console)
		Check(b, err)
		defer func() { _ = errors.Join(console.Process.Kill(), console.Wait(), keyboard.Close()) }()
		for shown := []byte{}; !bytes.HasSuffix(shown, []byte("ready\n")); {
			shown = append(shown, 0)
			_, err := keyboard.Read(shown[len(shown)-1:])
			Check(b, err)
		}
		bare, echoer := loopbackPair(b)
		defer bare.Close()
		go func() {
			defer echoer.Close()
			_, _ = io.Copy(echoer, echoer)
		}()

		var extra []time.Duration
		for b.Loop() {
			for range 1000 {
				extra = append(extra, timeEcho(b, keyboard)-timeEcho(b, bare))
			}
		}
		slices.Sort(extra)
		b.ReportMetric(extra[len(extra)/2].Seconds()*1000, "extra-ms-p50")
		b.ReportMetric(extra[len(extra)*99/100].Seconds()*1000, "extra-ms-p99")
	})
}

func timeEcho(b *testing.B, stream io.ReadWriter) time.Duration {
	time.Sleep(2 * time.Millisecond) // a typist finds every process asleep
	key := []byte{'k'}
	began := time.Now()
	_, writeErr := stream.Write(key)
	_, readErr := io.ReadFull(stream, key)
	Check(b, errors.Join(writeErr, readErr))
	return time.Since(began)
}

// BenchmarkCopy compares `rouse cp` with two copies from a file to a file over TCP: a plain one that reads
// and writes 256 KiB at a time, and one by sendfile and splice, whose bytes never leave the kernel.
func BenchmarkCopy(b *testing.B) {
	dir := b.TempDir()
	small := writeNoise(b, dir+"/small", 64<<20)
	large := writeNoise(b, dir+"/large", 1<<30)
	target := filepath.Join(dir, "copy")
	timed := func(act func()) float64 {
		syscall.Sync()
		began := time.Now()
		act()
		took := time.Since(began)
		Check(b, os.Remove(target))
		return took.Seconds()
	}
	onEachPath(b, func(b *testing.B, via *localnode.Node) {
		var peakKB int64
		cp := func(source, dest string) func() {
			return func() {
				cmd := via.Rouse(b.Context(), "cp", "-a", "shell", source, dest)
				if output, err := cmd.CombinedOutput(); err != nil {
					b.Fatalf("%v: %s", err, output)
				}
				peakKB = max(peakKB, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
			}
		}
		timed(cp(small, ":"+target))
		timed(cp(":"+small, target))
		smallKB := peakKB + peakOfNodes("self")

		var plain, spliced, in, out []float64
		for b.Loop() {
			plain = append(plain, timed(func() { copyOverTCP(b, large, target, readAndWrite) }))
			spliced = append(spliced, timed(func() { copyOverTCP(b, large, target, io.Copy) }))
			in = append(in, timed(cp(large, ":"+target)))
			out = append(out, timed(cp(":"+large, target)))
		}
		median := func(seconds []float64) float64 { return slices.Sorted(slices.Values(seconds))[len(seconds)/2] }
		b.ReportMetric(1024/median(plain), "plain-MiB/s")
		b.ReportMetric(median(spliced)/median(in), "in/spliced")
		b.ReportMetric(median(spliced)/median(out), "out/spliced")
		b.ReportMetric(median(plain)/median(in), "in/plain")
		b.ReportMetric(median(plain)/median(out), "out/plain")
		b.ReportMetric(float64(peakKB+peakOfNodes("self"))/float64(smallKB), "memory-1GiB/64MiB")
	})
}

// peakOfNodes returns the peak memory, in KiB, of a process's descendants, which are the nodes and their supervisors.
func peakOfNodes(pid string) (kilobytes int64) {
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range bytes.FieldsSeq(children) {
			status, _ := os.ReadFile("/proc/" + string(child) + "/status")
			_, rest, _ := bytes.Cut(status, []byte("VmHWM:"))
			var own int64
			_, _ = fmt.Sscan(string(rest), &own) // the child may have exited
			kilobytes += own + peakOfNodes(string(child))
		}
	}
	return kilobytes
}

func writeNoise(b *testing.B, path string, size int64) string {
	file, err := os.Create(path)
	Check(b, err)
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), size)
	Check(b, errors.Join(err, file.Close()))
	return path
}

func readAndWrite(to io.Writer, from io.Reader) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 256<<10))
}

func copyOverTCP(b *testing.B, source, dest string, move func(io.Writer, io.Reader) (int64, error)) {
	from, openErr := os.Open(source)
	to, createErr := os.Create(dest)
	Check(b, errors.Join(openErr, createErr))
	sender, receiver := loopbackPair(b)
	sent := make(chan error)
	go func() {
		_, err := move(sender, from)
		sent <- errors.Join(err, sender.Close(), from.Close())
	}()
	_, err := move(to, receiver)
	Check(b, errors.Join(err, <-sent, to.Close(), receiver.Close()))
}
