package inspector

import (
	"errors"
	"io"
	"net/http"
	"path"
	"strings"

	"github.com/deepmount/deepmount/internal/app/api"
)

const markdownLimit = 1 << 20

var imageTypes = map[string]string{
	".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif", ".webp": "image/webp",
	".avif": "image/avif", ".bmp": "image/bmp", ".ico": "image/x-icon", ".svg": "image/svg+xml",
}

func fail(w http.ResponseWriter, status int, message string) {
	api.WriteJSON(w, status, api.Error{Message: message})
}

// content opens the file that the query names, or answers with the reason.
func (in *Inspector) content(w http.ResponseWriter, r *http.Request) io.ReadCloser {
	response, err := in.workspace.Do(r.Context(), http.MethodGet, "/v1/history/content?"+r.URL.Query().Encode(), nil)
	if err == nil {
		return response.Body
	}
	status := http.StatusBadGateway
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		status = refusal.Status
	}
	fail(w, status, err.Error())
	return nil
}

func (in *Inspector) image(w http.ResponseWriter, r *http.Request) {
	mediaType := imageTypes[strings.ToLower(path.Ext(r.URL.Query().Get("path")))]
	if mediaType == "" {
		fail(w, http.StatusUnsupportedMediaType, "that is not the name of an image")
	} else if body := in.content(w, r); body != nil {
		defer body.Close()
		w.Header().Set("Content-Type", mediaType)
		_, _ = io.Copy(w, body) // the browser shows an image that is cut short as broken
	}
}

func (in *Inspector) markdown(w http.ResponseWriter, r *http.Request) {
	body := in.content(w, r)
	if body == nil {
		return
	}
	defer body.Close()
	source, err := io.ReadAll(io.LimitReader(body, markdownLimit))
	if err != nil {
		fail(w, http.StatusBadGateway, err.Error())
		return
	}
	api.WriteJSON(w, http.StatusOK, outline(source))
}
