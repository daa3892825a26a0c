// Package secretstore parks a queue's undelivered messages in labelled Secrets,
// from where another replica or the next Pod delivers them.
//
// It needs create, get, list and delete on Secrets in one namespace. RBAC cannot
// narrow those by label, so they reach every Secret there: prefer a namespace
// that holds nothing else.
package secretstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/apiconfig"
	"github.com/lastcall-k8s/lastcall/internal/blobname"
)

// The stored format.
const (
	secretType      = "lastcall-k8s.github.io/parked"
	queueLabel      = "lastcall-k8s.github.io/queue"
	queueAnnotation = "lastcall-k8s.github.io/queue-name" // for people only
	dataKey         = "blob"
)

// Options configures a [Store].
type Options struct {
	// Namespace holds the Secrets. It defaults to the process's own: the
	// variable POD_NAMESPACE, else the service account's namespace.
	Namespace string
}

// Store is a [flush.Store] that keeps each blob in one immutable Secret.
type Store struct {
	namespace     string
	core          rest.Interface
	metadata      metadata.ResourceInterface
	namespaceSeen atomic.Bool
}

var _ flush.Store = (*Store)(nil)

// New returns a store, without contacting the API server. It does not use cfg's
// rate limit, which would slow down Sync and could use up a short shutdown.
func New(cfg *rest.Config, opts Options) (*Store, error) {
	if cfg == nil {
		return nil, errors.New("secretstore: the rest.Config is nil")
	}
	namespace, err := chooseNamespace(opts.Namespace)
	if err != nil {
		return nil, fmt.Errorf("secretstore: %w", err)
	}
	// With one HTTP client, listing keeps open the connection that parking needs.
	cfg, httpClient, err := apiconfig.Prepare(cfg)
	if err != nil {
		return nil, fmt.Errorf("secretstore: %w", err)
	}
	cfg.ContentType = runtime.ContentTypeProtobuf
	core, coreErr := corev1client.NewForConfigAndClient(cfg, httpClient)
	meta, metaErr := metadata.NewForConfigAndClient(cfg, httpClient)
	if err := cmp.Or(coreErr, metaErr); err != nil {
		return nil, fmt.Errorf("secretstore: %w", err)
	}
	return &Store{
		namespace: namespace,
		core:      core.RESTClient(),
		metadata:  meta.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(namespace),
	}, nil
}

// Put creates the blob's Secret.
func (s *Store) Put(ctx context.Context, queue, key string, blob []byte) error {
	err := s.create(ctx, queue, key, blob, s.core.Post())
	if says(err, metav1.StatusReasonAlreadyExists, "secrets") {
		return nil
	}
	return s.explain("create", err)
}

// List returns the queue's keys. It asks for the metadata of the queue's
// Secrets, and nothing more.
func (s *Store) List(ctx context.Context, queue string) ([]string, error) {
	id := blobname.Of(queue)
	list, err := s.metadata.List(ctx, metav1.ListOptions{LabelSelector: queueLabel + "=" + string(id)})
	if err == nil && len(list.Items) == 0 {
		err = s.checkNamespace(ctx, queue)
	}
	if err != nil {
		return nil, s.explain("list", err)
	}
	var keys []string
	for _, item := range list.Items {
		// Somebody's finalizer may keep a Secret that has been deleted.
		if key, ok := id.Key(item.Name); ok && item.DeletionTimestamp == nil {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// Get returns a blob, or [flush.ErrNotFound].
func (s *Store) Get(ctx context.Context, queue, key string) ([]byte, error) {
	var secret corev1.Secret
	name, err := blobname.Of(queue).Name(key)
	if err == nil {
		err = s.do(ctx, s.core.Get().Name(name)).Into(&secret)
	}
	if err == nil && secret.DeletionTimestamp != nil {
		err = flush.ErrNotFound
	}
	if err != nil {
		return nil, s.explain("get", err)
	}
	return secret.Data[dataKey], nil
}

// Delete removes a blob, or returns [flush.ErrNotFound].
func (s *Store) Delete(ctx context.Context, queue, key string) error {
	name, err := blobname.Of(queue).Name(key)
	if err == nil {
		err = s.do(ctx, s.core.Delete().Name(name)).Error()
	}
	return s.explain("delete", err)
}

func (s *Store) create(ctx context.Context, queue, key string, blob []byte, post *rest.Request) error {
	id := blobname.Of(queue)
	name, err := id.Name(key)
	if err != nil {
		return err
	}
	return s.do(ctx, post.Body(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Labels:      map[string]string{queueLabel: string(id)},
			Annotations: map[string]string{queueAnnotation: strings.ToValidUTF8(fmt.Sprintf("%.200s", queue), "?")},
		},
		Type:      secretType,
		Immutable: new(true),
		Data:      map[string][]byte{dataKey: blob},
	})).Error()
}

// checkNamespace tells a missing namespace from an empty one, which a listing
// does not, so that a typing error shows at start and not at shutdown. A dry run
// needs no further permission. Any other answer is left for Put to report.
func (s *Store) checkNamespace(ctx context.Context, queue string) error {
	if s.namespaceSeen.Load() {
		return nil
	}
	err := s.create(ctx, queue, "probe", nil, s.core.Post().Param("dryRun", metav1.DryRunAll))
	if says(err, metav1.StatusReasonNotFound, "namespaces") {
		return err
	}
	s.namespaceSeen.Store(true)
	return nil
}

// do makes one attempt. client-go would sit out up to ten Retry-Afters of a
// second or more, and log the messages at high verbosity.
func (s *Store) do(ctx context.Context, req *rest.Request) rest.Result {
	return req.Namespace(s.namespace).Resource("secrets").MaxRetries(0).Do(logr.NewContext(ctx, logr.Discard()))
}

// explain adds what was tried to the API server's own words, which name the
// missing permission, namespace or quota.
func (s *Store) explain(verb string, err error) error {
	switch {
	case err == nil:
		return nil
	case says(err, metav1.StatusReasonNotFound, "secrets"):
		err = flush.ErrNotFound
	}
	return fmt.Errorf("secretstore: cannot %s Secrets in namespace %q: %w", verb, s.namespace, err)
}

// says reports whether the API server itself gave this reason about an object of
// the resource. client-go makes the same reasons up from a proxy's 404 or 409.
func says(err error, reason metav1.StatusReason, resource string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.ErrStatus.Reason == reason && !apierrors.IsUnexpectedServerError(err) &&
		status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == resource
}
