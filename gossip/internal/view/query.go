package view

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/mattn/go-sqlite3"

	"rouse/gossip/internal/directory"
	"rouse/internal/machine"
)

// The limits on one query.
const (
	queryTimeout   = 10 * time.Second
	maxValueBytes  = 4 << 20
	maxResultBytes = 32 << 20
)

// SQLite's codes for the actions that a query may take, and for the verdicts.
const (
	actionRead, actionSelect, actionFunction, actionRecursive = 20, 21, 31, 33

	allow, deny = 0, 1
)

// Query runs a statement that only reads, on an up-to-date view.
func (v *View) Query(ctx context.Context, query string) (machine.Table, error) {
	v.Note(directory.Changes{}) // round trips change without notice
	if err := v.Refresh(context.WithoutCancel(ctx)); err != nil {
		return machine.Table{}, err
	}
	table, err := v.read(ctx, query)
	if isDamage(err) {
		v.writing.Lock()
		err = v.rebuildLocked(context.WithoutCancel(ctx))
		v.writing.Unlock()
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
		err = errors.New("the view is read-only, so only SELECT is allowed")
	}
	return table, machine.Errorf(machine.ErrInvalid, "the query failed: %w", err)
}

// read has a connection of its own, so that nothing outlasts the query.
func (v *View) read(ctx context.Context, query string) (table machine.Table, err error) {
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
	// The driver runs only the last statement, so a final comment would be the query.
	rows, err := db.QueryContext(ctx, strings.TrimRight(query, "; \t\r\n"))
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
	all, size := [][]json.RawMessage{}, 0
	for rows.Next() {
		row, cells := make([]json.RawMessage, columns), make([]any, columns)
		for i := range cells {
			cells[i] = (*cell)(&row[i])
		}
		if err := rows.Scan(cells...); err != nil {
			return nil, err
		}
		for _, value := range row {
			size += len(value) + 32 // and what it takes to keep it
		}
		if size > maxResultBytes {
			return nil, fmt.Errorf("its result is over %d MiB: add a LIMIT", maxResultBytes>>20)
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// cell reads any SQLite value as JSON.
type cell json.RawMessage

func (c *cell) Scan(value any) (err error) {
	if number, ok := value.(float64); ok && math.IsInf(number, 0) {
		value = fmt.Sprint(number)
	}
	*c, err = json.Marshal(value)
	return err
}
