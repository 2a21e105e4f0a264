//go:build !cgo

package view

import "github.com/mattn/go-sqlite3"

// Without cgo the driver is a stub that opens nothing, and says so.

func limitValues(*sqlite3.SQLiteConn) {}
func isCorruption(error) bool         { return false }
func isDenial(error) bool             { return false }
