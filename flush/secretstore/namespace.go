package secretstore

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

var serviceAccountNamespace = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

// chooseNamespace never settles for "default": that would put messages where
// nobody meant them to be.
func chooseNamespace(option string) (string, error) {
	name := cmp.Or(strings.TrimSpace(option), strings.TrimSpace(os.Getenv("POD_NAMESPACE")))
	if name == "" {
		data, err := os.ReadFile(serviceAccountNamespace)
		if err != nil {
			return "", fmt.Errorf("outside a Pod, set Options.Namespace or POD_NAMESPACE: %w", err)
		}
		name = strings.TrimSpace(string(data))
	}
	name = strings.ToLower(name)
	if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
		return "", fmt.Errorf("the Namespace %q is not valid: %s", name, strings.Join(problems, "; "))
	}
	return name, nil
}
