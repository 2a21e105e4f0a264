package cli

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"rouse/internal/client"
	"rouse/internal/client/imagebuild"
	. "rouse/internal/lab/testenv"
)

// inShop starts a node, and moves to the directory of an app "shop".
func inShop(t *testing.T, config string) *client.Client {
	c := startNode(t)
	t.Chdir(t.TempDir())
	WriteFiles(t, ".", map[string]string{"rouse.toml": "app = 'shop'\n[http_service]\n" + config})
	return c
}

// shopMachines returns each machine's name, image, variables A and B, and memory.
func shopMachines(t *testing.T, c *client.Client) string {
	machines, err := c.Machines(t.Context(), "shop")
	Check(t, err)
	var lines []string
	for _, m := range machines {
		image, _, _ := strings.Cut(m.Config.Image, "@")
		lines = append(lines, fmt.Sprint(m.Name, " ", image, " ", m.Config.Env["A"], ",", m.Config.Env["B"], " ", m.Config.Guest.Memory()))
	}
	return strings.Join(lines, "; ")
}

func TestAConfigAloneKeepsTheImage(t *testing.T) {
	c := inShop(t, "[env]\nA = 'file'\nB = 'file'")
	Contains(t, rouse(t, exitNotFound, "deploy", "--config-only"), "no release")
	rouse(t, 0, "deploy", "--image", "shop:1", "-e", "A=x=1,2")
	Equal(t, "with --env", shopMachines(t, c), "app-1 shop:1 x=1,2,file 256")

	WriteFiles(t, ".", map[string]string{"Dockerfile": "this would not build"})
	t.Setenv("B", "mine")
	Contains(t, rouse(t, 0, "deploy", "--config-only", "-e", "B"), "image of release v1")
	Equal(t, "with --config-only", shopMachines(t, c), "app-1 shop:1 file,mine 256")
}

func TestDeployFlagsThatMakeNoSenseAreRefused(t *testing.T) {
	inShop(t, "")
	for flags, want := range map[string]string{
		"--config-only --image a":                "leave out that, or --image",
		"--config-only --build-arg A=1":          "builds nothing",
		"--image a --dockerfile rouse.toml":      "with no build",
		"--dockerfile absent":                    "no such file",
		"-e NOT_SET_ANYWHERE":                    "write NAME=VALUE",
		"--build-arg =1":                         "write NAME=VALUE",
		"--build-secret hunter2":                 "names no variable",
		"--build-secret hunter2,src=x":           "its name must be",
		"--build-secret A=1 --build-secret A=2":  "number 2: an earlier one",
		"--build-secret id=a,value=hunter2":      "write id=NAME,src=FILE",
		"--build-secret id=a,src=absent/hunter3": "no such file",
	} {
		output := rouse(t, exitUsage, append([]string{"deploy"}, strings.Fields(flags)...)...)
		Contains(t, output, want)
		Equal(t, "the secret is in "+output, strings.Contains(output, "hunter2"), false)
	}
}

func TestBuildSecretsInEachSpelling(t *testing.T) {
	file := filepath.Join(t.TempDir(), "key")
	WriteFiles(t, filepath.Dir(file), map[string]string{"key": "\x00\r\n"})
	t.Setenv("TOKEN", "t")
	secrets, err := readBuildSecrets([]string{"TOKEN", "A=b,src=c", "id=B,env=TOKEN", "src=" + file + ",id=C", "env=prod"})
	Check(t, err)
	Same(t, "the secrets", secrets, []imagebuild.Secret{
		{ID: "TOKEN", Value: "t"}, {ID: "A", Value: "b,src=c"}, {ID: "B", Value: "t"}, {ID: "C", Value: "\x00\r\n", File: file}, {ID: "env", Value: "prod"},
	})
}

func TestScaledMemoryIsAReleaseThatNewMachinesAndRollbacksFollow(t *testing.T) {
	c := inShop(t, "")
	rouse(t, 0, "deploy", "--image", "shop:1", "-e", "A=kept")
	Contains(t, rouse(t, exitUsage, "scale", "memory", "2"), "write 2gb")
	Contains(t, rouse(t, exitFailure, "scale", "memory", "512", "-g", "web"), "no process group")
	Contains(t, rouse(t, exitFailure, "scale", "memory", "64gb"), "in all")
	Contains(t, rouse(t, 0, "scale", "memory", "512"), "rouse.toml gives app 256 MB, so the next deploy undoes this")
	rouse(t, 0, "scale", "count", "2")
	Equal(t, "after scaling", shopMachines(t, c), "app-1 shop:1 kept, 512; app-2 shop:1 kept, 512")

	WriteFiles(t, ".", map[string]string{"rouse.toml": "app = 'shop'\nvm.memory = '512mb'"})
	Equal(t, "with nothing to do", rouse(t, 0, "scale", "memory", "512mb"), "Process group app of shop has 512 MB\n")
	rouse(t, 0, "rollback")
	Equal(t, "after a rollback", shopMachines(t, c), "app-1 shop:1 kept, 256; app-2 shop:1 kept, 256")
}

func TestOnlyAScheduleThatAsksFollowsReleases(t *testing.T) {
	c := inShop(t, "")
	rouse(t, 0, "deploy", "--image", "shop:1", "-e", "A=1", "-e", "B=1")
	run := func(code int, flags ...string) string {
		return rouse(t, code, append(append([]string{"machine", "run"}, flags...), "--", "./job")...)
	}
	Contains(t, run(exitUsage, "--schedule", "daily", "--timezone", "Asia/Tokyo"), "needs a cron schedule")
	Contains(t, run(exitUsage, "--schedule", "@daily", "--timezone", "Tokyo"), `"Tokyo" is unknown`)
	Contains(t, run(exitUsage, "--follow-releases"), "needs a --schedule")
	Contains(t, run(exitUsage, "--schedule", "daily", "--follow-releases", "alpine"), "runs the app's image")
	Contains(t, run(0, "-n", "stays", "--schedule", "0 0 29 2 *"), "is created", "next run is at")
	run(0, "-n", "follows", "--schedule", "0 0 29 2 *", "--timezone", "Asia/Tokyo", "--follow-releases", "-e", "B=own")

	rouse(t, 0, "deploy", "--image", "shop:2", "-e", "B=2")
	Equal(t, "after a deploy", shopMachines(t, c), "app-1 shop:2 ,2 256; stays shop:1 1,1 256; follows shop:2 ,own 256")
	rouse(t, 0, "rollback")
	Equal(t, "after a rollback", shopMachines(t, c), "app-1 shop:1 1,1 256; stays shop:1 1,1 256; follows shop:1 1,own 256")
	machines, err := c.Machines(t.Context(), "shop")
	Check(t, err)
	m := machines[2]
	Equal(t, "the follower", fmt.Sprintf("%s %s %s", m.State, m.Config.Schedule, m.Config.Init.Cmd), "stopped CRON_TZ=Asia/Tokyo 0 0 29 2 * [./job]")
}
