package appconfig

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

const minimal = "app = \"hello\"\n[processes]\napp = \"./server\"\n"

func load(t *testing.T, text string) (*App, error) {
	t.Helper()
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{"fly.toml": text})
	path, err := Find(dir)
	Check(t, err)
	return Load(path, Overrides{})
}

func TestAFullConfigAsEditorsSaveIt(t *testing.T) {
	const text = `app = "hello"
primary_region = "ams"
kill_signal = "sigterm"
kill_timeout = 7

[env]
NAME = "é"
WORKERS = 4
DEBUG = true

[processes]
app = "./server --greeting 'hello there' $PORT"
jobs = "./worker"

[http_service]
internal_port = 3000
processes = ["app"]
auto_stop_machines = true
auto_start_machines = false
min_machines_running = 2
concurrency = { type = "requests", soft_limit = 20, hard_limit = 50 }
http_options.idle_timeout = 600

[[http_service.checks]]
grace_period = "5s"
interval = "2s"
path = "/up"
headers = { Host = "example.com" }

[[restart]]
policy = "never"
processes = ["jobs"]

[wake]
idle = "90s"
stop_after = "off"
budget = "5s"
max_held = 10
`
	const (
		env    = `{"image":"","env":{"DEBUG":"true","FLY_PROCESS_GROUP":"%","NAME":"é","PRIMARY_REGION":"ams","WORKERS":"4"},`
		common = `"stop_config":{"signal":"SIGTERM","timeout":"7s"},"wake":{"idle":"1m30s","budget":"5s","max_held":10}}`
	)
	want := map[string]string{
		"app": env + `"init":{"cmd":["./server","--greeting","hello there","$PORT"]},"metadata":{"fly_process_group":"app"},` +
			`"services":[{"protocol":"tcp","internal_port":3000,"autostop":true,"autostart":false,"min_machines_running":2,` +
			`"concurrency":{"type":"requests","soft_limit":20,"hard_limit":50},` +
			`"ports":[{"port":80,"handlers":["http"],"http_options":{"idle_timeout":600}},{"port":443,"handlers":["tls","http"],"http_options":{"idle_timeout":600}}],` +
			`"checks":[{"type":"http","interval":"2s","grace_period":"5s","path":"/up","headers":[{"name":"Host","values":["example.com"]}]}]}],` + common,
		"jobs": env + `"init":{"cmd":["./worker"]},"metadata":{"fly_process_group":"jobs"},"restart":{"policy":"no"},` + common,
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	Check(t, err)
	for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), utf16} {
		app, err := load(t, saved)
		Check(t, err)
		Equal(t, "warnings", strings.Join(app.Warnings, "\n"), "")
		Equal(t, "groups", len(app.Groups), 2)
		for _, group := range app.Groups {
			got, err := json.Marshal(group.Config)
			Check(t, err)
			Equal(t, group.Name, string(got), strings.Replace(want[group.Name], "%", group.Name, 1))
		}
	}
}

func TestCommandsAreSplitAsAShellQuotesThem(t *testing.T) {
	words, err := splitCommand(`sh -c "printf 'a\n' \"b\"" --color #fff ''`)
	Check(t, err)
	Equal(t, "words", strings.Join(words, "|"), `sh|-c|printf 'a\n' "b"|--color|#fff|`)
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]machine.Guest{
		"[[vm]]\nmemory = '1GB'\ncpus = 2":                                {CPUs: 2, MemoryMB: 1024},
		"[vm]\nmemory = 512":                                              {MemoryMB: 512},
		"[[vm]]\nsize = 'performance-2x'":                                 {CPUKind: "performance", CPUs: 2, MemoryMB: 4096},
		"[[vm]]\nsize = 'shared-cpu-2x'\nmemory = '1gb'\nmemory_mb = 768": {CPUKind: "shared", CPUs: 2, MemoryMB: 768},
		"[[vm]]\ncpus = 4\n[[vm]]\nmemory = '512mb'\nprocesses = ['app']": {MemoryMB: 512},
	} {
		app, err := load(t, minimal+text)
		Check(t, err)
		Equal(t, text, app.Groups[0].Config.Guest, want)
	}
}

func TestIgnoredKeysAreNamed(t *testing.T) {
	app, err := load(t, minimal+"[wake]\nidel = \"1s\"\nstand_by = true\n[[statics]]\nguest_path = \"/\"\n")
	Check(t, err)
	Equal(t, "warnings", len(app.Warnings), 3)
	Contains(t, strings.Join(app.Warnings, "\n"), "fly.toml:5: wake.idel is ignored", "wake.stand_by", "fly.toml:7: statics")
}

func TestMistakesAreExplained(t *testing.T) {
	for text, want := range map[string][]string{
		"":               {"has no name"},
		`app = "My_App"`: {`"My_App"`, "lower-case"},
		"app = 'a'\nprocesses.app = 'node\u00a0x.js'": {"no-break space"},
		"app =\u00a0'a'": {"fly.toml:1:", `app =\u00a0'a'`},
		"app = hello":    {"fly.toml:1:", "app = hello"},
		"app = 'a'\nprocesses.app = \"sh -c 'x\"":                     {"quote that is not closed"},
		"kill_signal = 'SIGFOO'\n" + minimal:                          {"fly.toml:1:", "SIGTERM"},
		minimal + "[wake]\nidle = \"5\"":                              {"fly.toml:5:", "a number and a unit"},
		minimal + "[wake]\nidle = 5":                                  {"fly.toml:5:", "a number and a unit"},
		minimal + "[wake]\nidle = \"0s\"":                             {"fly.toml:5:", "above zero"},
		minimal + "[wake]\nmax_held = 0":                              {"max_held"},
		minimal + "[wake]\nmax_held = \"five\"":                       {"fly.toml:5:", "whole number"},
		minimal + "[http_service]\nauto_stop_machines = 'sleep'":      {"fly.toml:5:", `"suspend"`},
		minimal + "[http_service]\nauto_start_machines = 'yes'":       {"fly.toml:5:", "true or false"},
		minimal + "[http_service]\nprocesses = ['web']":               {`"web" is not in [processes]`},
		minimal + "[http_service]\nconcurrency = { hard_limit = -1 }": {`hard_limit: "-1" is not a whole number`},
		minimal + "[wake]\nmax_machines = 0":                          {"max_machines", "from 1 to"},
		minimal + "[wake]\nregions = []":                              {"regions: it is empty"},
		minimal + "[wake]\nregions = ['AMS']":                         {`region "AMS" is not valid`},

		minimal + "[wake]\nhost_labels = { disk = 'a b' }":       {`"disk=a b" is not valid`},
		minimal + "[[vm]]\nmemory = 'lots'":                      {"fly.toml:5:", `"512mb"`},
		minimal + "[[vm]]\nsize = 'large'":                       {"shared-cpu-1x"},
		minimal + "[[vm]]\ncpu_kind = 'fast'":                    {`"performance"`},
		minimal + "[mounts]\nsource = 'data'":                    {"both a source and a destination"},
		minimal + "[mounts]\nsource = 'd'\ndestination = '/'":    {"cannot be mounted at"},
		minimal + "[mounts]\nsource = 'd'\ninitial_size = 'big'": {"fly.toml:6:", "is not a size"},
		minimal + "[[mounts]]\nsource = 'd'\ninitial_size = 0":   {"fly.toml:6:", "is not a size"},
		minimal + "[wake]\nisolation = 'jail'":                   {"isolation", "vm"},

		minimal + "[env]\nA = ['b']":          {"fly.toml:5:", "in quotes"},
		minimal + "[env.production]\nA = 'b'": {"env.production: this is a table"},
	} {
		t.Run(want[len(want)-1], func(t *testing.T) {
			_, err := load(t, text)
			ErrorContains(t, err, want...)
		})
	}
}

func TestTheExamplesLoadWithoutWarnings(t *testing.T) {
	paths, _ := filepath.Glob("../../../examples/*/*.toml")
	Equal(t, "examples", len(paths), 4)
	for _, path := range paths {
		app, err := Load(path, Overrides{})
		Check(t, err)
		Equal(t, "warnings", strings.Join(app.Warnings, "\n"), "")
	}
}

func TestMountsInEitherSpelling(t *testing.T) {
	for _, table := range []string{"[mounts]", "[[mounts]]", "[mount]"} {
		app, err := load(t, "app = 'db'\n[build]\nimage = 'postgres'\n"+table+"\nsource = 'pg'\ndestination = '/data'\ninitial_size = '1500mb'\nencrypted = true")
		Check(t, err)
		Equal(t, table, app.Groups[0].Config.Mount(), machine.Mount{Name: "pg", Path: "/data", SizeGB: 2})
		Equal(t, "image and group", app.Build.Image+" "+app.Groups[0].Name, "postgres app")
		Equal(t, "warnings", len(app.Warnings), 1)
	}
}

func TestSteeringAndHungAfterAreReadAndShown(t *testing.T) {
	for text, want := range map[string]string{
		"":                                "restarted after 30s with no answer",
		"[[restart]]\nhung_after = '2m'":  "restarted after 2m0s with no answer",
		"[[restart]]\nhung_after = 'off'": "hung_after is off",
		"[[restart]]\nhung_after = false": "hung_after is off",
		"[wake]\nsteering = false":        "a region or a machine are ignored",
	} {
		app, err := load(t, minimal+"[http_service]\n"+text)
		Check(t, err)
		Equal(t, "warnings", strings.Join(app.Warnings, "\n"), "")
		Equal(t, "steering", app.Groups[0].Config.Wake.AllowsSteering(), !strings.Contains(text, "steering"))
		Contains(t, fmt.Sprint(app.Explain()), want)
	}
	_, err := load(t, minimal+"[[restart]]\nhung_after = '500ms'")
	ErrorContains(t, err, "fly.toml:5:", "at least 1s")
}
