package driver

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Environment returns the machine's variables: the defaults, under its config's, under
// Fly's. PORT is the last to be set, by its driver.
func (m Machine) Environment(defaults []string) (env []string) {
	variables := map[string]string{}
	for _, variable := range defaults {
		name, value, _ := strings.Cut(variable, "=")
		variables[name] = value
	}
	maps.Copy(variables, m.Config.Env)
	maps.Copy(variables, map[string]string{
		"FLY_APP_NAME":        m.App,
		"FLY_MACHINE_ID":      m.ID,
		"FLY_ALLOC_ID":        m.ID,
		"FLY_MACHINE_VERSION": m.Version,
		"FLY_REGION":          m.Region,
		"FLY_IMAGE_REF":       m.Config.Image,
		"FLY_VM_MEMORY_MB":    strconv.Itoa(m.Config.Guest.Memory()),
	})
	delete(variables, "PORT")
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env = append(env, name+"="+variables[name])
	}
	return env
}
