package tarcopy

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	. "rouse/internal/lab/testenv"
)

func pack(t *testing.T, source string) (archive []byte, warnings string) {
	t.Helper()
	var packed, warned bytes.Buffer
	Check(t, Pack(&packed, source, &warned))
	return packed.Bytes(), warned.String()
}

func content(path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return string(data)
}

func TestATreeKeepsItsModesTimesAndLinks(t *testing.T) {
	source := t.TempDir()
	name := "sealed/" + strings.Repeat("é", 100) + "\xff"
	WriteFiles(t, source, map[string]string{name: "deep"})
	then := time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)
	Check(t, errors.Join(
		os.Chmod(filepath.Join(source, name), 0o640),
		os.Chtimes(filepath.Join(source, name), then, then),
		os.Chmod(source+"/sealed", 0o555),
		os.Symlink("/elsewhere", source+"/link"),
		syscall.Mkfifo(source+"/pipe", 0o600),
	))
	target := t.TempDir() + "/copy"
	t.Cleanup(func() { Check(t, errors.Join(os.Chmod(source+"/sealed", 0o755), os.Chmod(target+"/sealed", 0o755))) })

	archive, warnings := pack(t, source)
	Check(t, Unpack(bytes.NewReader(archive), target, nil))
	Contains(t, warnings, `pipe" is not a file`)
	Equal(t, "the file", content(filepath.Join(target, name)), "deep")
	file, fileErr := os.Stat(filepath.Join(target, name))
	dir, dirErr := os.Stat(target + "/sealed")
	link, linkErr := os.Readlink(target + "/link")
	Check(t, errors.Join(fileErr, dirErr, linkErr))
	Equal(t, "its mode", file.Mode(), 0o640)
	Equal(t, "its time", file.ModTime().UTC(), then)
	Equal(t, "the directory's mode", dir.Mode().Perm(), 0o555)
	Equal(t, "the link", link, "/elsewhere")
}

func TestTheTargetIsChosenAsByCp(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	Check(t, err)
	WriteFiles(t, dir, map[string]string{"sub/file": ""})
	Check(t, os.Symlink("sub/file", dir+"/link"))
	for _, c := range []struct{ dest, name, want string }{
		{"/sub", "a", "/sub/a"},
		{"/sub/", ".", "/sub"},
		{"/sub", "..", "/sub"},
		{"/sub/file", "a", "/sub/file"},
		{"/link", "a", "/sub/file"},
		{"/new", "a", "/new"},
		{"/new/", "a", "there is no directory /new/"},
		{"/new/b", "a", "there is no directory /new"},
	} {
		got, err := Target(dir+c.dest, c.name)
		if err != nil {
			got = err.Error()
		}
		Equal(t, c.name+" to "+c.dest, strings.ReplaceAll(got, dir, ""), c.want)
	}
}

func TestACopyThatBreaksOffFailsAndLeavesTheOldFile(t *testing.T) {
	source := t.TempDir()
	WriteFiles(t, source, map[string]string{"file": strings.Repeat("new", 1000)})
	archive, _ := pack(t, source)
	broken := errors.New("broken")
	const block = 512
	for length := 0; length <= 7*block; length += block {
		target := t.TempDir()
		WriteFiles(t, target, map[string]string{"file": "old"})
		err := Unpack(io.MultiReader(bytes.NewReader(archive[:length]), iotest.ErrReader(broken)), target, nil)
		ErrorContains(t, err, "broken")
		Equal(t, "the file", content(target+"/file"), "old")
		left, _ := os.ReadDir(target)
		Equal(t, "files in the directory", len(left), 1)
	}
}

func TestAHostileArchiveWritesNothingOutsideTheTarget(t *testing.T) {
	top := tar.Header{Name: ".", Typeflag: tar.TypeDir, Mode: 0o755}
	for name, headers := range map[string][]tar.Header{
		"dots":         {top, {Name: "../victim", Typeflag: tar.TypeReg}},
		"through link": {top, {Name: "up", Typeflag: tar.TypeSymlink, Linkname: ".."}, {Name: "up/victim", Typeflag: tar.TypeReg}},
		"onto link":    {top, {Name: "l", Typeflag: tar.TypeSymlink, Linkname: "../victim"}, {Name: "l", Typeflag: tar.TypeReg}},
		"hard link":    {top, {Name: "l", Typeflag: tar.TypeLink, Linkname: "../victim"}},
		"another name": {{Name: "victim", Typeflag: tar.TypeReg}},
		"link on top":  {{Name: ".", Typeflag: tar.TypeSymlink, Linkname: "victim"}},
	} {
		dir := t.TempDir()
		WriteFiles(t, dir, map[string]string{"victim": "intact"})
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		for _, header := range headers {
			Check(t, w.WriteHeader(&header))
		}
		Check(t, w.Close())
		_ = Unpack(&archive, dir+"/target", nil) // some are refused, and some are harmless
		Equal(t, name, content(dir+"/victim"), "intact")
	}
}

func TestOnlyAFileIsReplacedByAFile(t *testing.T) {
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{"file": "text"})
	Check(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	file, _ := pack(t, dir+"/file")
	ErrorContains(t, Unpack(bytes.NewReader(file), dir+"/pipe", nil), "something other than a file is there")
	tree, _ := pack(t, dir)
	ErrorContains(t, Unpack(bytes.NewReader(tree), dir+"/file", nil), "a directory cannot be copied to")
	ErrorContains(t, CheckSource(dir+"/pipe"), "neither a file nor a directory")
}
