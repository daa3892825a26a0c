// Package apiconfig prepares the API client of a sink or a store.
package apiconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

// maxAnswerBytes leaves room for the largest object that etcd takes, even if JSON
// makes six bytes of each one.
const maxAnswerBytes = 16 << 20

// ErrNotAPIServer is the error for a success that something else has answered.
var ErrNotAPIServer = errors.New("the answer is not the API server's; a proxy may be in the way")

// Prepare returns a copy of cfg and an HTTP client, for NewForConfigAndClient.
//
// The copy has no rate limit, which could spend the time that a shutdown has.
//
// The client believes only the API server. client-go takes any 200 for a success,
// also that of a proxy's login page. It also follows redirects, with the
// credentials, and quotes a proxy's words in its errors.
func Prepare(cfg *rest.Config) (*rest.Config, *http.Client, error) {
	cfg = rest.CopyConfig(cfg)
	cfg.QPS, cfg.RateLimiter = -1, nil
	cfg.UserAgent = cmp.Or(cfg.UserAgent, rest.DefaultKubernetesUserAgent())
	cfg.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON // what isObject knows
	transport, err := rest.TransportFor(cfg)
	if err != nil {
		return nil, nil, err
	}
	return cfg, &http.Client{Transport: checkedTransport{transport}, Timeout: cfg.Timeout}, nil
}

type checkedTransport struct{ next http.RoundTripper }

func (t checkedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxAnswerBytes))
	switch {
	case err != nil:
		return nil, err
	case isObject(body):
	case resp.StatusCode < http.StatusMultipleChoices:
		return nil, ErrNotAPIServer
	default:
		body = nil // Only the status is of use. The words may echo a token or the request.
	}
	resp.Header.Del("Location") // Without it, a redirect is returned and not followed.
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}

// isObject tells whether body is a Kubernetes object, which may be a Status.
func isObject(body []byte) bool {
	const protobufMagic = "k8s\x00"
	var meta metav1.TypeMeta
	return bytes.HasPrefix(body, []byte(protobufMagic)) ||
		json.Unmarshal(body, &meta) == nil && meta.Kind != "" && meta.APIVersion != ""
}
