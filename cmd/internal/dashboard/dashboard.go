// Package dashboard is the page that shows a cluster. Its files hold no data: the page asks
// the API, with a token that its user gives it.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
)

// Path is where the API serves the page.
const Path = "/dashboard/"

//go:embed page
var files embed.FS

// policy is the Content-Security-Policy: no text can become markup or a script, and nothing loads from another origin.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the files under Path.
func Handler() http.Handler {
	page, _ := fs.Sub(files, "page") // it is embedded above
	serve := http.StripPrefix(Path, http.FileServerFS(page))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Content-Security-Policy": policy,
			"X-Content-Type-Options":  "nosniff",
			"Referrer-Policy":         "no-referrer",
			"Cache-Control":           "no-cache",
		} {
			w.Header().Set(name, value)
		}
		serve.ServeHTTP(w, r)
	})
}

// Link returns the page's address at an API. The token is in the fragment, which no
// server or log sees.
func Link(api, token string) string {
	link := strings.TrimSuffix(api, "/") + Path
	if token != "" {
		link += "#token=" + url.QueryEscape(token)
	}
	return link
}
