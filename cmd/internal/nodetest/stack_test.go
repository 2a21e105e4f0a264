package nodetest_test

import (
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"rouse/cmd/internal/nodetest"
	"rouse/hostd/hostdtest"
	"rouse/internal/client"
	"rouse/internal/client/compose"
	"rouse/internal/client/deploy"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// stack is a Compose project named shop, whose machines are fakes. An image named "broken" exits with 1.
type stack struct {
	*nodetest.Cluster
	t      *testing.T
	dir    string
	client *client.Client
}

const stackFile = `
name: shop
x-rouse: {wake: {idle: IDLE, standby: false}}
services:
  web:
    image: WEB
    ports: ["80:8080"]
    depends_on: {migrate: {condition: service_completed_successfully}}
  migrate:
    image: MIGRATE
    depends_on: [db]
  db:
    image: DB
    healthcheck: {test: [CMD, "true"]}
    secrets: [password]
    volumes: ["./init.sql:/init.sql:ro"]
secrets: {password: {file: password}}
`

func startStack(t *testing.T, nodes int) stack {
	t.Parallel()
	c := nodetest.Start(t, nodes, func(spec *machine.Spec) hostdtest.Behavior {
		if strings.Contains(spec.Config.Image, "broken") {
			return hostdtest.Behavior{ExitAtOnce: true, ExitCode: 1, Output: []string{"it is broken"}}
		}
		return hostdtest.Behavior{ExitAtOnce: spec.App == "shop-migrate"}
	})
	s := stack{Cluster: c, t: t, dir: t.TempDir(), client: c.Nodes[0].Client}
	WriteFiles(t, s.dir, map[string]string{"password": "first", "init.sql": "select 1"})
	return s
}

// deploy takes pairs of a word in stackFile and what replaces it.
func (s stack) deploy(changes ...string) (progress string, err error) {
	s.t.Helper()
	text := strings.NewReplacer(append(changes, "IDLE", "1h", "WEB", "web:1", "MIGRATE", "migrate:1", "DB", "db:1")...).Replace(stackFile)
	WriteFiles(s.t, s.dir, map[string]string{"compose.yaml": text})
	project, err := compose.Load(compose.Options{Dir: s.dir})
	Check(s.t, err)
	var output strings.Builder
	_, err = (&deploy.Stack{Options: deploy.Options{Client: s.client, Progress: &output}, Project: project}).Run(s.t.Context())
	return output.String(), err
}

func (s stack) mustDeploy(changes ...string) string {
	s.t.Helper()
	progress, err := s.deploy(changes...)
	if err != nil {
		s.t.Fatalf("%v\n%s", err, progress)
	}
	return progress
}

func (s stack) machine(service string) api.Machine {
	s.t.Helper()
	machines, err := s.client.Machines(s.t.Context(), "shop-"+service)
	Check(s.t, err)
	Equal(s.t, "the machines of "+service, len(machines), 1)
	return machines[0]
}

func (s stack) images() (images string) {
	for _, service := range []string{"db", "web"} {
		image, _, _ := strings.Cut(path.Base(s.machine(service).Config.Image), "@")
		images += " " + image
	}
	return images[1:]
}

func (s stack) releases() (summary []string) {
	history, err := deploy.StackHistory(s.t.Context(), s.client, "shop")
	Check(s.t, err)
	for _, r := range history.Releases() {
		summary = append(summary, fmt.Sprint(r.Version, " ", r.Status, " ", r.Current))
	}
	return summary
}

func TestADeployOfAStackRestartsOnlyWhatHasChanged(t *testing.T) {
	s := startStack(t, 1)
	s.mustDeploy()
	database := s.machine("db")
	migration := s.machine("migrate")

	future := time.Now().Add(time.Hour)
	Check(t, os.Chtimes(filepath.Join(s.dir, "init.sql"), future, future))
	progress := s.mustDeploy("WEB", "web:2", "services:", "services:\n  extra: {image: extra, healthcheck: {test: [CMD, 'true']}}")
	Contains(t, progress, "db      | Machine "+database.ID+" is unchanged", "web     | Updating machine")
	Equal(t, "the database's version", s.machine("db").Version, database.Version)
	Equal(t, "it admits the new service", s.machine("db").Config.Stack.Admits("shop-extra"), true)
	Equal(t, "its release", s.machine("db").Config.Metadata[machine.MetadataRelease], "2")
	Equal(t, "the migration has run again", s.machine("migrate").Version != migration.Version, true)

	for name, content := range map[string]string{"password": "second", "init.sql": "select 2"} {
		before := s.machine("db").Version
		WriteFiles(t, s.dir, map[string]string{name: content})
		Contains(t, s.mustDeploy(), "service extra is no longer in the stack")
		Equal(t, "a new "+name+" restarts the database", s.machine("db").Version != before, true)
	}
}

func TestAStackThatFailsIsUndoneAndCanBeRolledBack(t *testing.T) {
	s := startStack(t, 2)
	s.mustDeploy()
	s.mustDeploy("DB", "db:2", "WEB", "web:2")

	_, err := s.deploy("DB", "db:3", "WEB", "broken")
	ErrorContains(t, err, "service web:", "it is broken")
	Equal(t, "the images after a failed service", s.images(), "db:2 web:2")
	_, err = s.deploy("DB", "db:4", "MIGRATE", "broken", "WEB", "web:4")
	ErrorContains(t, err, "service migrate:", "it is broken")
	Equal(t, "the images after a failed migration", s.images(), "db:2 web:2")

	options := deploy.Options{Client: s.client, Progress: io.Discard}
	_, err = deploy.RollBackStack(t.Context(), options, "shop", 3)
	ErrorContains(t, err, "v3 of shop is failed")
	migration := s.machine("migrate").Version
	_, err = deploy.RollBackStack(t.Context(), options, "shop", 0)
	Check(t, err)
	Equal(t, "the images after the rollback", s.images(), "db:1 web:1")
	Equal(t, "the migration's version", s.machine("migrate").Version, migration)
	Same(t, "the releases", s.releases(), []string{"5 complete true", "4 failed false", "3 failed false", "2 complete false", "1 complete false"})
}

func TestAStackOnSeveralHostsSleepsAndWakesAsOne(t *testing.T) {
	s := startStack(t, 2)
	s.mustDeploy("IDLE", "300ms")
	await := func(state machine.State) {
		Eventually(t, "the stack is "+string(state), func() bool { return s.machine("web").State == state && s.machine("db").State == state })
	}
	await(machine.Suspended)
	wakesOf := func(service string) (count int) {
		events, err := s.client.Events(t.Context(), "shop-"+service, s.machine(service).ID)
		Check(t, err)
		for _, event := range events {
			if event.Type == "start" && event.Source == machine.SourceProxy {
				count++
			}
		}
		return count
	}
	before := wakesOf("db")
	s.Nodes[1].Visit(t, "shop-web", "/")
	Eventually(t, "the database has woken", func() bool { return wakesOf("db") > before })
	await(machine.Suspended)
	Equal(t, "the wakes of what runs once", wakesOf("migrate"), 0)
}

func TestAStackTakesNeitherAnotherAppNorAnotherServicesData(t *testing.T) {
	s := startStack(t, 1)
	other, err := s.client.CreateApp(t.Context(), "shop-web")
	Check(t, err)
	_, err = s.client.CreateMachine(t.Context(), other.Name, api.MachineRequest{Config: &api.RequestConfig{Config: machine.Config{Image: "own"}}})
	Check(t, err)
	_, err = s.deploy()
	ErrorContains(t, err, "would replace the app shop-web")
	Check(t, s.client.DeleteApp(t.Context(), other.Name))

	FindProgram(t, "mke2fs")
	withVolume := []string{`"./init.sql:/init.sql:ro"`, `"data:/data"`, "\nsecrets:", "\nvolumes: {data: }\nsecrets:", "standby: false}", "standby: false}, mounts: {initial_size: 1}"}
	s.mustDeploy(withVolume...)
	_, err = s.deploy(append(withVolume, "db", "store")...)
	ErrorContains(t, err, "volume data has its data in service db, so store would get an empty one")
	Contains(t, s.mustDeploy(append([]string{withVolume[0], `"/other"`}, withVolume...)...), "service db no longer mounts data")
}
