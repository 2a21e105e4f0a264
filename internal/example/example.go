// Package example is the app that `rouse dev` and `rouse loadtest` deploy. It is
// part of the binary, so that neither needs a checkout or a toolchain.
package example

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"rouse/internal/appconfig"
)

// Command is the hidden subcommand that calls Serve.
const Command = "example"

// The app's paths besides /.
const (
	// PingPath always answers Pong.
	PingPath = "/ping"
	Pong     = "pong\n"
	// AboutPath answers with the process's id and port.
	AboutPath = "/about"
	// AgePath answers with how long the app has been listening.
	AgePath = "/age"
	// RecordPath answers with the machine's id. A POST also appends its query to the
	// file that the variable RecordFile names.
	RecordPath = "/record"
	RecordFile = "RECORD_FILE"
)

// BootDelay names a variable that makes the app wait before it listens.
const BootDelay = "BOOT_DELAY"

// Serve answers on PORT until the process is ended.
func Serve() error {
	port := os.Getenv("PORT")
	if port == "" {
		return errors.New("PORT is not set: this app is meant to be run as a machine")
	}
	if delay, err := time.ParseDuration(os.Getenv(BootDelay)); err == nil {
		time.Sleep(delay)
	}
	listener, err := net.Listen("tcp4", cmp.Or(os.Getenv("FLY_PRIVATE_IP"), "127.0.0.1")+":"+port)
	if err != nil {
		return err
	}
	listening := time.Now()
	fmt.Println("listening on port", port)
	var visits atomic.Int64
	server := &fasthttp.Server{IdleTimeout: time.Minute, Handler: func(ctx *fasthttp.RequestCtx) {
		switch string(ctx.Path()) {
		case PingPath:
			ctx.SetBodyString(Pong)
		case AboutPath:
			fmt.Fprintln(ctx, os.Getpid(), port)
		case AgePath:
			fmt.Fprint(ctx, time.Since(listening))
		case RecordPath:
			record(ctx)
		case "/":
			n := visits.Add(1)
			fmt.Println("visit", n)
			fmt.Fprintf(ctx, "Hello from machine %s in %s. This is visit %d since it booted.\n",
				os.Getenv("FLY_MACHINE_ID"), os.Getenv("FLY_REGION"), n)
		default:
			ctx.NotFound()
		}
	}}
	return server.Serve(listener)
}

func record(ctx *fasthttp.RequestCtx) {
	ctx.SetBodyString(os.Getenv("FLY_MACHINE_ID"))
	if !ctx.IsPost() {
		return
	}
	file, err := os.OpenFile(os.Getenv(RecordFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		_, err = fmt.Fprintf(file, "%s\n", ctx.URI().QueryString())
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		ctx.Error(err.Error(), fasthttp.StatusInternalServerError)
	}
}

// WriteApp fills dir with an app of the given name that runs the example from
// this binary. settings follow the [http_service] line of its config.
func WriteApp(dir, name, settings string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	config := fmt.Sprintf("app = %q\n\n[processes]\napp = \"./rouse %s\"\n\n[http_service]\n%s\n", name, Command, settings)
	return errors.Join(
		os.Symlink(self, filepath.Join(dir, "rouse")),
		os.WriteFile(filepath.Join(dir, appconfig.FileNames[0]), []byte(config), 0o600))
}
