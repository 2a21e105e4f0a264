// Package ledger is the app that tests volumes: a numbered list of entries, in SQLite or in
// PostgreSQL, behind HTTP. Like the example app it is part of the binary.
package ledger

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// Command is the hidden subcommand that calls Serve.
	Command = "ledger"
	// DataDir is where the app's volume is to be mounted.
	DataDir = "/data"
	// EngineVariable names the variable that holds the Engine.
	EngineVariable = "ENGINE"
)

// Engine is a database.
type Engine string

// Both sync each commit.
const (
	SQLite   Engine = "sqlite"
	Postgres Engine = "postgres"
)

// query runs one statement, and returns the first column of its rows.
type query func(statement string) ([]string, error)

// server answers each request with the id of its run, a space, and the result.
type server struct {
	run string

	mu    sync.Mutex // guards query, so that no read sees a commit that has not returned
	query query
}

// Serve recovers the database, and then answers on PORT until the process is ended.
func Serve() (err error) {
	began := time.Now()
	s := &server{run: rand.Text()[:8]}
	if Engine(os.Getenv(EngineVariable)) == Postgres {
		s.query, err = startPostgres()
	} else {
		s.query, err = openSQLite()
	}
	if err == nil {
		_, err = s.query("create table if not exists ledger (position integer primary key, id integer, filler text)")
	}
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp4", ":"+os.Getenv("PORT"))
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	for pattern, answer := range map[string]func(n int) (string, error){
		"GET /ping":     always(""),
		"GET /boot":     always(time.Since(began).String()),
		"GET /last":     func(int) (string, error) { return s.ask("select coalesce(max(position), 0) from ledger") },
		"GET /entries":  func(int) (string, error) { return s.ask("select position || ':' || id from ledger order by position") },
		"POST /append":  s.append,
		"POST /commits": timed(s.commit),
		"POST /write":   timed(writeFile),
		"POST /read":    timed(readFile),
	} {
		routes.Handle(pattern, s.handler(answer))
	}
	return (&http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}).Serve(listener)
}

// handler passes the query, which is a number, to answer.
func (s *server) handler(answer func(n int) (string, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		n, err := strconv.Atoi(cmp.Or(r.URL.RawQuery, "0"))
		var result string
		if err == nil {
			result, err = answer(n)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_, _ = io.WriteString(w, s.run+" "+result) // the client may have left
	}
}

// ask ends the process after an error, as a database does after a failed sync, so that the next run recovers.
func (s *server) ask(statement string) (string, error) {
	s.mu.Lock()
	rows, err := s.query(statement)
	if err != nil {
		fmt.Fprintln(os.Stderr, "the database has failed:", err)
		os.Exit(1)
	}
	s.mu.Unlock()
	return strings.Join(rows, " "), nil
}

// append commits one entry, and returns its position.
func (s *server) append(id int) (string, error) {
	const insert = "insert into ledger select coalesce(max(position), 0) + 1, %d, '%s' from ledger returning position"
	return s.ask(fmt.Sprintf(insert, id, strings.Repeat(rand.Text(), 4)))
}

func (s *server) commit(count int) (err error) {
	for i := 0; i < count && err == nil; i++ {
		_, err = s.append(0)
	}
	return err
}

func always(result string) func(int) (string, error) {
	return func(int) (string, error) { return result, nil }
}

func timed(work func(n int) error) func(int) (string, error) {
	return func(n int) (string, error) {
		began := time.Now()
		err := work(n)
		return time.Since(began).String(), err
	}
}

// writeFile writes and syncs some megabytes that neither compress nor repeat, and leaves none in the cache.
// Each size has a file of its own.
func writeFile(megabytes int) error {
	file, err := os.OpenFile(fileOf(megabytes), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	block := make([]byte, 1<<20)
	rand.Read(block)
	for i := 0; i < megabytes && err == nil; i++ {
		rand.Read(block[:16])
		_, err = file.Write(block)
	}
	return errors.Join(err, DropCache(file))
}

// readFile reads what writeFile has written.
func readFile(megabytes int) error {
	file, err := os.Open(fileOf(megabytes))
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{file}, make([]byte, 1<<20))
	return err
}

func fileOf(megabytes int) string { return fmt.Sprint(DataDir, "/file-", megabytes) }
