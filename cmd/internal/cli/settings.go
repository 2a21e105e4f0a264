package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"rouse/internal/client/configfile"
)

// fillUnsetFlags takes what the command line leaves out from the environment, and then from
// the config file. It returns where each of those values came from.
func fillUnsetFlags(flags *pflag.FlagSet) (settingSources, error) {
	sources := settingSources{}
	if err := fillFromEnvironment(flags, sources); err != nil {
		return nil, err
	}
	path := flags.Lookup("config").Value.String()
	if path == "" {
		return sources, nil
	}
	return sources, fillFromFile(flags, path, sources)
}

func fillFromEnvironment(flags *pflag.FlagSet, sources settingSources) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "ROUSE_NODE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := os.Getenv(variable)
		if value == "" || flag.Changed {
			return
		}
		sources[flag.Name] = settingSource{name: variable}
		if err := setFlag(flags, flag, value); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", variable, err))
		}
	})
	return errors.Join(errs...)
}

func fillFromFile(flags *pflag.FlagSet, path string, sources settingSources) error {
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
			sources[flag.Name] = settingSource{name: setting.Key(), place: setting.Place()}
			setting.Check(setFlag(flags, flag, flagText(setting)))
		}
	}
	return file.Err()
}

// flagTypes says in words what the flags of each of pflag's types take.
var flagTypes = map[string]string{
	"bool":     "true or false",
	"int":      "a whole number",
	"uint8":    "a whole number from 0 to 255",
	"uint32":   "a whole number from 0 to 4294967295",
	"duration": `a duration: write a number and a unit, such as "30s"`,
}

// setFlag is flags.Set with an error that does not speak of a flag.
func setFlag(flags *pflag.FlagSet, flag *pflag.Flag, value string) error {
	err := flags.Set(flag.Name, value)
	if err == nil {
		return nil
	}
	if wanted, known := flagTypes[flag.Value.Type()]; known {
		return fmt.Errorf("%q is not %s", value, wanted)
	}
	return fmt.Errorf("%q is not valid: %w", value, errors.Unwrap(err))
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
