package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"rouse/internal/client/configfile"
)

// fillUnsetFlags takes what the command line leaves out from the environment,
// and then from the config file.
func fillUnsetFlags(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "ROUSE_NODE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(variable); value != "" && !flag.Changed && err == nil {
			if err = flags.Set(flag.Name, value); err != nil {
				err = fmt.Errorf("%s: %w", variable, err)
			}
		}
	})
	path := flags.Lookup("config").Value.String()
	if err != nil || path == "" {
		return err
	}
	file, err := configfile.Read(path)
	if err != nil {
		return err
	}
	for _, setting := range file.Root.Entries() {
		flag := flags.Lookup(strings.ReplaceAll(setting.Key(), "_", "-"))
		if flag == nil || flag.Name == "config" || flag.Name == "help" {
			setting.Fail("there is no setting %q: see `rouse node --help`", setting.Key())
		} else if _, takesList := flag.Value.(pflag.SliceValue); !takesList && (setting.IsList() || setting.IsTable()) {
			setting.Fail("it takes one value, and not a list or a table")
		} else if !flag.Changed {
			setting.Check(flags.Set(flag.Name, flagText(setting)))
		}
	}
	return file.Err()
}

// flagText writes a value as on the command line: a list with commas, and a
// table as KEY=VALUE pairs.
func flagText(setting configfile.Value) string {
	if !setting.IsTable() {
		return strings.Join(setting.Texts(), ",")
	}
	var pairs []string
	for _, entry := range setting.Entries() {
		pairs = append(pairs, entry.Key()+"="+entry.Text())
	}
	return strings.Join(pairs, ",")
}
