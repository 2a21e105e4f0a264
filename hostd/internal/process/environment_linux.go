package process

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strconv"

	"rouse/hostd/internal/driver"
)

// environment is built from nothing. Only PATH comes from the node's own, which
// may hold its secrets.
func environment(m driver.Machine) []string {
	variables := map[string]string{
		"PATH":   cmp.Or(os.Getenv("PATH"), "/usr/local/bin:/usr/bin:/bin"),
		"HOME":   homeDir(m),
		"TMPDIR": tmpDir(m),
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
	delete(variables, "PORT") // machines share the host's ports, so the supervisor picks one

	var env []string
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env = append(env, name+"="+variables[name])
	}
	return env
}
