package cli

import (
	"testing"

	. "rouse/internal/lab/testenv"
)

func TestInitFindsThePortHoweverTheDockerfileWasSaved(t *testing.T) {
	forms := AsEditorsSave("FROM scratch\nEXPOSE 3000\n")
	forms["a comment in Latin-1"] = "# M\xfcller\nFROM scratch\nEXPOSE 3000\n"
	for form, saved := range forms {
		t.Run(form, func(t *testing.T) {
			dir := t.TempDir()
			WriteFiles(t, dir, map[string]string{"Dockerfile": saved})
			rouse(t, 0, "init", dir, "--app", "shop")
			Contains(t, rouse(t, 0, "config", "show", dir), "port 3000")
		})
	}
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{"Dockerfile": "\x00\x00\x00"})
	Contains(t, rouse(t, exitFailure, "init", dir, "--app", "shop"), "Dockerfile:1:", "NUL")
}

func TestInitCarriesADockerfilesDeclarations(t *testing.T) {
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{"Dockerfile": "FROM scratch\nHEALTHCHECK --interval=9s CMD [\"/ok\"]\nSTOPSIGNAL QUIT\nVOLUME /a /b\n"})
	Contains(t, rouse(t, 0, "init", dir, "--app", "shop", "--command", "/serve"), "VOLUME /b has no mount")
	rouse(t, 0, "config", "validate", "--strict", dir)
	Contains(t, rouse(t, 0, "config", "show", dir), "the command /ok every 9s", "on SIGQUIT", "data at /a")
}
