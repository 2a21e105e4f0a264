// Package testapp is the app that tests run as a machine. It is ./plain or a test
// binary, started with the argument "testapp". Its environment makes it misbehave:
//
//	BIND_DELAY   wait this long before listening
//	HOLD_FILE    do not listen while this file exists
//	CRASH_FILE   exit with code 3 at boot while this file exists
//	SICK_FILE    answer 502 while this file exists
//	UNREADY_FOR  answer 502 for this long after boot
//	EXIT_DELAY   take this long to exit after a signal
//	KEEP_ALIVE   close connections that are idle for this long
//	CHATTER      print a numbered line at this interval
//	DIARY        append a line to this file for each boot, signal, exit and POST
package testapp

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// Command runs the app from a directory that has it under that name.
var Command = []string{"./testapp", "testapp"}

// Main never returns if the process was started as the app.
func Main() {
	if len(os.Args) != 2 || os.Args[1] != Command[1] {
		return
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGUSR1)
	logEvent("boot %d", os.Getpid())
	if fileExists("CRASH_FILE") {
		fmt.Fprintln(os.Stderr, "crashing as told")
		syscall.Exit(3)
	}
	go printLines()
	go serve()
	logEvent("signal %s", <-signals)
	go func() { logEvent("again %s", <-signals) }()
	time.Sleep(durationFromEnv("EXIT_DELAY"))
	logEvent("exit in order")
	syscall.Exit(0) // os.Exit takes a second under the race detector
}

func serve() {
	time.Sleep(durationFromEnv("BIND_DELAY"))
	for fileExists("HOLD_FILE") {
		time.Sleep(5 * time.Millisecond)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Getenv("PORT"))
	if err == nil {
		err = (&http.Server{Handler: handler(), IdleTimeout: durationFromEnv("KEEP_ALIVE"), ReadHeaderTimeout: time.Minute}).Serve(listener)
	}
	fmt.Fprintln(os.Stderr, err)
	syscall.Exit(1)
}

func printLines() {
	for n, interval := 1, durationFromEnv("CHATTER"); interval > 0; n++ {
		fmt.Println("line", n)
		time.Sleep(interval)
	}
}

func durationFromEnv(variable string) time.Duration {
	d, _ := time.ParseDuration(os.Getenv(variable))
	return d
}

func fileExists(variable string) bool {
	_, err := os.Stat(os.Getenv(variable))
	return err == nil
}

func logEvent(format string, args ...any) {
	if diary, err := os.OpenFile(os.Getenv("DIARY"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
		fmt.Fprintf(diary, format+"\n", args...)
		diary.Close()
	}
}

// Diary is the path of a DIARY file.
type Diary string

// Entries returns the rest of each line that begins with the given word.
func (d Diary) Entries(word string) (entries []string) {
	text, _ := os.ReadFile(string(d))
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, word+" "); ok {
			entries = append(entries, strings.TrimSpace(rest))
		}
	}
	return entries
}
