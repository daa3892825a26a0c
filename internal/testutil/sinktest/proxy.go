package sinktest

import (
	"fmt"
	"net/http"
)

// ProxyAnswers returns, by name, what a proxy may answer in place of the API
// server. Each answer that has a body quotes the secret.
func ProxyAnswers(secret string) map[string]http.HandlerFunc {
	answer := func(status int, contentType, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			w.Header().Set("Location", "/login?token="+secret)
			w.WriteHeader(status)
			fmt.Fprint(w, body)
		}
	}
	answers := map[string]http.HandlerFunc{
		"empty": answer(http.StatusOK, "", ""),
		"JSON":  answer(http.StatusOK, "application/json", fmt.Sprintf(`{"login":%q}`, secret)),
	}
	for _, status := range []int{200, 201, 302, 307, 401, 403, 404, 409, 413, 422, 500} {
		answers[fmt.Sprint("page with ", status)] = answer(status, "text/html", "<html>"+secret+"</html>")
	}
	return answers
}
