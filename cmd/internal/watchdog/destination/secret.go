package destination

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/flush"
)

// secret is a setting that must not appear on a command line or in an error.
type secret struct {
	flag, variable, file string
	value                string // what was last read; empty if the secret is not set
}

const maxSecret = 16 << 10

func (s *secret) bind(fs *flag.FlagSet, name, variable, what string) {
	s.flag, s.variable = name, variable
	fs.StringVar(&s.file, name, "", fmt.Sprintf("A `file` that holds %s. Default: the value of $%s.", what, variable))
}

func (s *secret) name() string { return "--" + s.flag + " or " + s.variable }

// read sets the value from the file, or else from the variable.
func (s *secret) read() (err error) {
	path := clean(s.file)
	if path == "" {
		s.value = clean(os.Getenv(s.variable))
		return nil
	}
	s.value, err = readFile(path)
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err // The "path" may be the secret itself, given by mistake.
	}
	if err != nil {
		return fmt.Errorf("--%s must name a file that holds the secret: %w", s.flag, err)
	}
	return nil
}

// readAgain reports whether the file has a new value. It keeps the old one while
// the file is missing or empty, as it can be while it is being replaced. A pipe
// can be read only once.
func (s *secret) readAgain() (changed bool) {
	path := clean(s.file)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	value, err := readFile(path)
	if changed = err == nil && value != s.value; changed {
		s.value = value
	}
	return changed
}

// clean removes what an editor or a shell adds around a setting.
func clean(text string) string { return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")) }

func readFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSecret+1))
	text := clean(string(data))
	switch {
	case err != nil:
		return "", err
	case len(data) > maxSecret:
		return "", fmt.Errorf("the file is larger than %d bytes", maxSecret)
	case text == "":
		return "", errors.New("the file is empty")
	}
	return text, nil
}

// renewingSink builds its sink again when the file of one of its secrets changes.
type renewingSink[T any] struct {
	build   func() (flush.Sink[T], error)
	secrets []*secret

	mu   sync.Mutex // It also guards the secrets' values.
	sink flush.Sink[T]
}

// renewing returns the sink that build makes from the secrets' current values.
func renewing[T any](build func() (flush.Sink[T], error), secrets ...*secret) (flush.Sink[T], error) {
	sink, err := build()
	if err != nil {
		return nil, err
	}
	return &renewingSink[T]{build: build, secrets: secrets, sink: sink}, nil
}

func (r *renewingSink[T]) Deliver(ctx context.Context, batch []flush.Item[T]) (int, error) {
	return r.current().Deliver(ctx, batch)
}

func (r *renewingSink[T]) current() flush.Sink[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	var changed []string
	for _, s := range r.secrets {
		if s.readAgain() {
			changed = append(changed, "--"+s.flag)
		}
	}
	if changed == nil {
		return r.sink
	}
	log := ctrl.Log.WithName("watchdog").WithValues("flags", changed)
	if sink, err := r.build(); err != nil {
		log.Error(err, "A secret's file has changed to a bad value; keeping the old one")
	} else {
		log.Info("A secret's file has changed; using the new value")
		r.sink = sink
	}
	return r.sink
}
