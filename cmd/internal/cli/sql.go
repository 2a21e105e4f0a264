package cli

import (
	"encoding/json"
	"io"

	"github.com/spf13/cobra"

	"rouse/internal/base/plaintext"
	"rouse/internal/client"
)

func sqlCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sql QUERY",
		Short: "Query a node's view of the cluster",
		Long: `Query a node's view of the cluster, in SQLite's dialect. The view is read-only.
Its tables are hosts, apps, machines and bad_records.`,
		Example: `  rouse sql "SELECT region, state, count(*) FROM machines GROUP BY 1, 2"
  rouse sql "SELECT sql FROM sqlite_schema"`,
		Args: cobra.ExactArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			table, err := c.Query(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return show(cmd, table, func(w io.Writer) {
				rows := [][]string{table.Columns}
				for _, values := range table.Rows {
					row := make([]string, len(values))
					for i, value := range values {
						row[i] = string(value)
						if row[i] == "null" {
							row[i] = "NULL"
						}
						_ = json.Unmarshal(value, &row[i]) // only text loses its quotes
					}
					rows = append(rows, row)
				}
				plaintext.WriteTable(w, rows)
			})
		}),
	}
	addJSONFlag(cmd)
	return cmd
}
