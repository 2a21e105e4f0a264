package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestABuildGetsItsSecretsAndNobodyElseDoes(t *testing.T) {
	LongOnly(t)
	buildah := FindProgram(t, "buildah")
	busybox, err := os.ReadFile(FindProgram(t, "busybox"))
	Check(t, err)
	withDriver(t, machine.Container, func(flags []string) {
		a := newNode(t, flags...).newImageApp("web", "[build.args]\nA = 'file'\nB = 'file'")
		program, err := os.ReadFile(probe())
		Check(t, err)
		WriteFiles(t, a.dir, map[string]string{"probe": string(program), "busybox": string(busybox), "Dockerfile": "FROM absent", "Other": `FROM scratch
COPY probe busybox /
ARG A B
RUN --mount=type=secret,id=TOKEN ["/busybox", "sh", "-c", "echo token: $(/busybox cat /run/secrets/TOKEN); /busybox wc -c < /run/secrets/TOKEN > /length"]
ENV ARGS=$A,$B
CMD ["/probe"]
`})
		// This buildah first notes its own command line and that of rouse, as ps would show them.
		tools := t.TempDir()
		WriteFiles(t, tools, map[string]string{
			"storage.conf": fmt.Sprintf("[storage]\ndriver = 'vfs'\ngraphroot = '%s/graph'\nrunroot = '%[1]s/run'\n", tools),
			"buildah":      fmt.Sprintf("#!/bin/sh\nPATH='%s'\ncat /proc/$$/cmdline /proc/$PPID/cmdline >> %s/ps\nexec %s \"$@\"\n", os.Getenv("PATH"), tools, buildah),
		})
		env := []string{"CONTAINERS_STORAGE_CONF=" + tools + "/storage.conf", "PATH=" + tools, "BUILDAH_ISOLATION=chroot"}
		const secret = "correct-horse"
		output := a.mustDeploy(env, "--dockerfile", filepath.Join(a.dir, "Other"), "--build-arg", "A=flag", "--build-secret", "TOKEN="+secret)
		Contains(t, output, "token: ***")
		Contains(t, a.ask("env"), "ARGS=flag,file")
		Equal(t, "the length of what the build read", strings.TrimSpace(a.ask("read", "/length")), fmt.Sprint(len(secret)))

		commandLines, err := os.ReadFile(filepath.Join(tools, "ps"))
		Check(t, err)
		Contains(t, string(commandLines), "--build-secret", "--secret=id=TOKEN")
		Check(t, filepath.WalkDir(tools, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			content, err := os.ReadFile(path)
			Equal(t, "the secret is in "+path, strings.Contains(string(content), secret), false)
			return err
		}))
	})
}
