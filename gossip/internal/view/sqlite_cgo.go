//go:build cgo

package view

import (
	"errors"

	"github.com/mattn/go-sqlite3"
)

func limitValues(conn *sqlite3.SQLiteConn) {
	conn.SetLimit(sqlite3.SQLITE_LIMIT_LENGTH, maxValueBytes)
	conn.SetLimit(sqlite3.SQLITE_LIMIT_COLUMN, maxColumns)
}

func isCorruption(err error) bool {
	e, _ := errors.AsType[sqlite3.Error](err)
	return e.Code == sqlite3.ErrCorrupt || e.Code == sqlite3.ErrNotADB || e.Code == sqlite3.ErrCantOpen || e.Code == sqlite3.ErrIoErr
}

func isDenial(err error) bool {
	e, _ := errors.AsType[sqlite3.Error](err)
	return e.Code == sqlite3.ErrAuth || e.Code == sqlite3.ErrReadonly
}
