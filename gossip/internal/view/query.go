package view

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/mattn/go-sqlite3"

	"rouse/gossip/internal/directory"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// The limits on one query.
const (
	queryTimeout = 10 * time.Second
	// Columns and values are capped, since a row is whole in memory before its size can be counted.
	maxColumns     = 64
	maxValueBytes  = 2 << 20
	maxResultBytes = 32 << 20
)

// SQLite's codes for the actions that a query may take, and for the verdicts.
const (
	actionRead      = 20
	actionSelect    = 21
	actionFunction  = 31
	actionRecursive = 33

	allow = 0
	deny  = 1
)

// Query runs a statement that only reads, on an up-to-date view.
func (v *View) Query(ctx context.Context, query string) (cluster.QueryResult, error) {
	query, err := oneStatement(query)
	if err != nil {
		return cluster.QueryResult{}, err
	}
	v.MarkStale(directory.Changes{}) // round trips change without notice
	if err := v.Refresh(context.WithoutCancel(ctx)); err != nil {
		return cluster.QueryResult{}, err
	}
	table, err := v.read(ctx, query)
	if isCorruption(err) {
		v.writeMu.Lock()
		err = v.rebuildLocked(context.WithoutCancel(ctx))
		v.writeMu.Unlock()
		if err != nil {
			return table, err
		}
		table, err = v.read(ctx, query)
	}
	switch {
	case err == nil, ctx.Err() != nil:
		return table, err
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("it took over %s", queryTimeout)
	case isDenial(err):
		err = errors.New("the view is read-only, so only a SELECT with no pragma is allowed: the columns are in sqlite_schema")
	}
	return table, machine.Errorf(machine.ErrInvalid, "the query failed: %w", err)
}

// sqlTokens matches comments, quoted text and names, and any other character.
var sqlTokens = regexp.MustCompile(`(?s)--[^\n]*|/\*.*?(?:\*/|$)|'[^']*'|"[^"]*"|\[[^]]*]|\x60[^\x60]*\x60|\S`)

// oneStatement cuts a query at its semicolon. Of several statements, the driver
// would silently run the last.
func oneStatement(query string) (string, error) {
	end := len(query)
	for _, at := range sqlTokens.FindAllStringIndex(query, -1) {
		switch token := query[at[0]:at[1]]; {
		case token == ";":
			end = min(end, at[0])
		case at[0] > end && !strings.HasPrefix(token, "--") && !strings.HasPrefix(token, "/*"):
			return "", machine.Errorf(machine.ErrInvalid, "the query has several statements: write one SELECT")
		}
	}
	return query[:end], nil
}

// read runs a query on a connection of its own, so that no state outlasts the query.
func (v *View) read(ctx context.Context, query string) (table cluster.QueryResult, err error) {
	db := open(v.path, "mode=ro&_query_only=true", func(conn *sqlite3.SQLiteConn) error {
		limitValues(conn)
		conn.RegisterAuthorizer(func(action int, _, _, _ string) int {
			if action == actionRead || action == actionSelect || action == actionFunction || action == actionRecursive {
				return allow
			}
			return deny
		})
		return nil
	})
	defer func() { err = errors.Join(err, db.Close()) }()
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return table, err
	}
	defer func() { _ = rows.Close() }()
	if table.Columns, err = rows.Columns(); err == nil && len(table.Columns) == 0 {
		err = errors.New("it selects nothing: write one SELECT")
	}
	if err != nil {
		return table, err
	}
	table.Rows, err = readRows(rows, len(table.Columns))
	return table, err
}

func readRows(rows *sql.Rows, columns int) ([][]json.RawMessage, error) {
	all := [][]json.RawMessage{}
	bytesLeft := maxResultBytes
	for rows.Next() {
		row := make([]json.RawMessage, columns)
		cells := make([]any, columns)
		for i := range cells {
			cells[i] = cell{&row[i], &bytesLeft}
		}
		err := rows.Scan(cells...)
		if bytesLeft < 0 {
			return nil, errTooLarge
		}
		if err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

var errTooLarge = fmt.Errorf("its result is over %d MiB: add a LIMIT", maxResultBytes>>20)

// cell reads any SQLite value as JSON, and subtracts its size from bytesLeft.
type cell struct {
	json      *json.RawMessage
	bytesLeft *int
}

func (c cell) Scan(value any) (err error) {
	if number, ok := value.(float64); ok && math.IsInf(number, 0) {
		value = fmt.Sprint(number)
	}
	*c.json, err = json.Marshal(value)
	*c.bytesLeft -= len(*c.json) + 32 // with the overhead of keeping it
	if *c.bytesLeft < 0 {
		return errTooLarge
	}
	return err
}
