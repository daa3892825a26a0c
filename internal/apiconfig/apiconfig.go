// Package apiconfig prepares the API client of a sink or a store.
package apiconfig

import "k8s.io/client-go/rest"

// Unthrottled returns a copy of cfg without its rate limit, which could spend the
// time that a shutdown has. It has the user agent that a client built from it
// with its own transport would otherwise lack.
func Unthrottled(cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.QPS, cfg.RateLimiter = -1, nil
	if cfg.UserAgent == "" {
		cfg.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	return cfg
}
