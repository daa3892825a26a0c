package webhookserver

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
)

// maxRoutes keeps a report within a termination message.
const maxRoutes = 10

// target is what a request was routed by. The request itself belongs to its
// handler, and cannot be read from another goroutine.
type target struct{ method, host, path, rawPath string }

func targetOf(r *http.Request) target { return target{r.Method, r.Host, r.URL.Path, r.URL.RawPath} }

func (t target) route(mux *http.ServeMux) string {
	if t == (target{}) {
		return routeUnknown
	}
	_, pattern := mux.Handler(&http.Request{Method: t.method, Host: t.host, URL: &url.URL{Path: t.path, RawPath: t.rawPath}})
	if t.method == http.MethodConnect && pattern == t.path+"/" { // the mux names this redirect by its path
		return routeUnmatched
	}
	return cmp.Or(pattern, routeUnmatched)
}

// routesInFlight counts, by route, the running handlers and the connections that
// are busy without one.
func (d *drain) routesInFlight() map[string]int {
	d.mu.Lock()
	defer d.mu.Unlock()
	routes, handled := map[string]int{}, map[*conn]bool{}
	for rep := range d.replies {
		routes[rep.target.route(d.mux)]++
		handled[rep.conn] = true
	}
	for c := range d.conns {
		if t, busy := c.unfinished(); busy && !handled[c] {
			routes[t.route(d.mux)]++
		}
	}
	return routes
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
