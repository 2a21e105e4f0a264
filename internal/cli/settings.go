package cli

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"rouse/internal/tomlfile"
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
	settings, _, err := tomlfile.Read[map[string]any](path)
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		flag := flags.Lookup(strings.ReplaceAll(key, "_", "-"))
		if flag == nil || key == "config" || key == "help" {
			return fmt.Errorf("%s: there is no setting %q: see `rouse node --help`", path, key)
		}
		text, isList := flagText(settings[key])
		if _, takesList := flag.Value.(pflag.SliceValue); isList && !takesList {
			return fmt.Errorf("%s: %s takes one value, and not a list or a table", path, key)
		}
		if flag.Changed {
			continue
		}
		if err := flags.Set(flag.Name, text); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

// flagText writes a TOML value as on the command line: a list with commas, and a
// table as KEY=VALUE pairs.
func flagText(value any) (text string, isList bool) {
	var parts []string
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			parts = append(parts, fmt.Sprint(item))
		}
	case map[string]any:
		for key, item := range value {
			parts = append(parts, fmt.Sprint(key, "=", item))
		}
	default:
		return fmt.Sprint(value), false
	}
	return strings.Join(parts, ","), true
}
