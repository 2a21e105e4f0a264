package testapp

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coder/websocket"
)

func handler() http.Handler {
	booted := time.Now()
	var count atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fileExists("SICK_FILE") || time.Since(booted) < durationFromEnv("UNREADY_FOR") {
			http.Error(w, "not ready", http.StatusBadGateway)
			return
		}
		if order := replayHeader(r); order != "" {
			w.Header().Set("Fly-Replay", order)
			return
		}
		if r.Method == http.MethodPost {
			logEvent("POST %s", r.URL.Query().Get("id"))
		}
		w.Header().Set("Machine", os.Getenv("FLY_MACHINE_ID"))
		wait, _ := time.ParseDuration(r.URL.Query().Get("for"))
		switch r.URL.Path {
		case "/health":
			logEvent("check ok")
		case "/count": // shows whether memory survived
			fmt.Fprint(w, count.Add(1))
		case "/pid":
			fmt.Fprint(w, os.Getpid())
		case "/env":
			fmt.Fprint(w, strings.Join(os.Environ(), "\n"))
		case "/fields":
			n, _ := io.Copy(io.Discard, r.Body)
			_ = r.Header.Write(w)
			fmt.Fprintln(w, n, "bytes", r.RequestURI)
		case "/private":
			fetchPrivately(w, r.URL.Query().Get("method"), r.URL.Query().Get("url"))
		case "/sum":
			sum := sha256.New()
			_, _ = io.Copy(sum, r.Body)
			fmt.Fprintf(w, "%x", sum.Sum(nil))
		case "/echo":
			_ = http.NewResponseController(w).EnableFullDuplex()
			_, _ = io.Copy(w, r.Body)
		case "/silent":
			time.Sleep(wait)
			fmt.Fprint(w, "done")
		case "/drip":
			for range 10 {
				fmt.Fprint(w, ".")
				_ = http.NewResponseController(w).Flush()
				time.Sleep(wait / 10)
			}
		case "/until": // answers when the file appears
			logEvent("waiting %s", os.Getenv("FLY_MACHINE_ID"))
			awaitFile(r.URL.Query().Get("file"))
			fmt.Fprint(w, "done")
		case "/events": // sends the second when the file appears
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprint(w, "data: 1\n\n")
			_ = http.NewResponseController(w).Flush()
			awaitFile(r.URL.Query().Get("file"))
			fmt.Fprint(w, "data: 2\n\n")
		case "/ws":
			echoMessages(w, r)
		case "/exit":
			code, _ := strconv.Atoi(r.URL.Query().Get("code"))
			syscall.Exit(code)
		default:
			fmt.Fprint(w, r.RequestURI)
		}
	})
}

// replayHeader is the request's Replay the first time that it comes. With Replay-Always,
// the app that is named there sends it back.
func replayHeader(r *http.Request) string {
	if always := r.Header.Get("Replay-Always"); always == "app="+os.Getenv("FLY_APP_NAME") {
		return "app=" + strings.Split(r.Host, ".")[0]
	} else if always != "" || r.Header.Get("Fly-Replay-Src")+r.Header.Get("Fly-Replay-Failed") != "" {
		return always
	}
	return r.Header.Get("Replay")
}

func fetchPrivately(w io.Writer, method, url string) {
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", os.Getenv("ROUSE_SOCKET"))
		},
	}}
	var resp *http.Response
	req, err := http.NewRequest(method, url, nil)
	if err == nil {
		resp, err = client.Do(req)
	}
	if err != nil {
		fmt.Fprintln(w, err)
		return
	}
	defer resp.Body.Close()
	fmt.Fprintln(w, resp.Status)
	_, _ = io.Copy(w, resp.Body)
}

func awaitFile(path string) {
	for _, err := os.Stat(path); err != nil; _, err = os.Stat(path) {
		time.Sleep(5 * time.Millisecond)
	}
}

func echoMessages(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	for err == nil {
		var kind websocket.MessageType
		var message []byte
		if kind, message, err = conn.Read(r.Context()); err == nil {
			err = conn.Write(r.Context(), kind, message)
		}
	}
	if conn != nil {
		_ = conn.CloseNow()
	}
}
