package web

import (
	"embed"
	"net/http"
)

//go:embed page
var page embed.FS

// addPage serves the web page, which reads nothing but the API.
func addPage(routes *http.ServeMux) {
	for pattern, file := range map[string]string{"/{$}": "index.html", "/page.css": "page.css", "/page.js": "page.js", "/icon.svg": "icon.svg"} {
		routes.HandleFunc("GET "+pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "no-cache")
			http.ServeFileFS(w, r, page, "page/"+file)
		})
	}
}
