package httpdrain

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Names for requests that match no pattern. A path never stands in for one,
// since it may hold a secret.
const (
	routeUnmatched = "no route"
	routeUnknown   = "a route not yet read"
	// h2c.NewHandler hijacks a connection, and serves its requests out of sight.
	routeH2C = "a connection of h2c.NewHandler (use http.Server.Protocols in its place, or call http2.ConfigureServer)"
)

// maxRoutes keeps a report within a termination message.
const maxRoutes = 10

// target is what a request was routed by. The request itself belongs to its
// handler, and cannot be read from another goroutine.
type target struct{ method, host, path, rawPath string }

// methodH2C is what HTTP/2's greeting looks like to HTTP/1.
const methodH2C = "PRI"

func targetOf(r *http.Request) target { return target{r.Method, r.Host, r.URL.Path, r.URL.RawPath} }

// route names a target by its pattern. Behind a handler that is no ServeMux,
// only the method is safe to tell.
func (s *Server) route(t target) string {
	mux := s.opts.Routes
	if mux == nil {
		mux, _ = s.hooks.handler.(*http.ServeMux)
	}
	switch {
	case t == (target{}):
		return routeUnknown
	case t.method == methodH2C:
		return routeH2C
	case mux == nil && slices.Contains(standardMethods, t.method):
		return t.method + " routes"
	case mux == nil:
		return routeUnmatched
	}
	_, pattern := mux.Handler(&http.Request{Method: t.method, Host: t.host, URL: &url.URL{Path: t.path, RawPath: t.rawPath}})
	if t.method == http.MethodConnect && pattern == t.path+"/" { // The mux names this redirect by its path.
		return routeUnmatched
	}
	return cmp.Or(pattern, routeUnmatched)
}

var standardMethods = []string{
	http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch,
	http.MethodDelete, http.MethodConnect, http.MethodOptions, http.MethodTrace,
}

// InFlight implements [window.ServerSteps].
func (s *Server) InFlight() string {
	routes := map[string]int{}
	for _, c := range s.conns.all() {
		for _, t := range c.unfinished() {
			routes[s.route(t)]++
		}
	}
	return describeCut(routes)
}

// describeCut gives "3 request(s) cut: 2 on POST /orders, 1 on /events".
func describeCut(routes map[string]int) string {
	if len(routes) == 0 {
		return ""
	}
	busiest := slices.SortedFunc(maps.Keys(routes), func(a, b string) int {
		return cmp.Or(routes[b]-routes[a], cmp.Compare(a, b))
	})
	var parts []string
	total, others := 0, 0
	for i, route := range busiest {
		total += routes[route]
		if i < maxRoutes {
			parts = append(parts, fmt.Sprintf("%d on %s", routes[route], route))
		} else {
			others += routes[route]
		}
	}
	if others > 0 {
		parts = append(parts, fmt.Sprintf("%d on other routes", others))
	}
	return fmt.Sprintf("%d request(s) cut: %s", total, strings.Join(parts, ", "))
}
