package ledger

import (
	"database/sql"
	"fmt"
	"slices"

	_ "github.com/mattn/go-sqlite3" // registers the driver
)

// openSQLite fails if the database is damaged.
func openSQLite() (query, error) {
	db, err := sql.Open("sqlite3", DataDir+"/ledger.db?_journal_mode=WAL&_synchronous=FULL")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	ask := func(statement string) (values []string, err error) {
		rows, err := db.Query(statement)
		if err != nil {
			return nil, err
		}
		defer func() { _ = rows.Close() }() // Err has any error
		for rows.Next() {
			var value string
			if err := rows.Scan(&value); err != nil {
				return nil, err
			}
			values = append(values, value)
		}
		return values, rows.Err()
	}
	verdict, err := ask("pragma quick_check")
	if err == nil && !slices.Equal(verdict, []string{"ok"}) {
		err = fmt.Errorf("the database is damaged: %s", verdict)
	}
	return ask, err
}
