package cluster

import "encoding/json"

// QueryResult is the result of a query of the view. Each value is JSON.
type QueryResult struct {
	Columns []string            `json:"columns"`
	Rows    [][]json.RawMessage `json:"rows"`
}
