package pemfile

import (
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
)

func TestAChainIsReadWholeHoweverItWasSaved(t *testing.T) {
	own := SelfSign(t, time.Hour, "app.test")
	issuer := SelfSign(t, time.Hour, "issuer.test")
	forms := AsEditorsSave(own.Cert + issuer.Cert + own.Key)
	forms["joined files with marks"] = "\ufeff" + own.Cert + "\ufeff" + issuer.Cert + "\ufeff" + own.Key
	forms["a comment in Latin-1"] = "# M\xfcller\n" + own.Cert + issuer.Cert + own.Key
	for form, saved := range forms {
		t.Run(form, func(t *testing.T) {
			dir := t.TempDir()
			WriteFiles(t, dir, map[string]string{"all.pem": saved})
			path := filepath.Join(dir, "all.pem")
			_, err := Roots(path)
			Check(t, err)
			config, err := ServerConfig(path, path, slog.New(slog.DiscardHandler))
			Check(t, err)
			pair, err := config.GetCertificate(nil)
			Check(t, err)
			Equal(t, "certificates", len(pair.Certificate), 2)
		})
	}
}

func TestWhatIsNotPEMIsRefusedByName(t *testing.T) {
	for content, want := range map[string]string{"0\x82\x01\x00": "NUL", "hello\n": "-----BEGIN"} {
		dir := t.TempDir()
		WriteFiles(t, dir, map[string]string{"ca.der": content})
		_, err := Roots(filepath.Join(dir, "ca.der"))
		ErrorContains(t, err, "ca.der", want)
	}
}
