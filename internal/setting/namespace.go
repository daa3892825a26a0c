package setting

import (
	"os"
	"strings"
)

// NamespaceFile is where a Pod finds its service account's namespace. Only tests
// change it.
var NamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

// ServiceAccountNamespace reads [NamespaceFile].
func ServiceAccountNamespace() (string, error) {
	data, err := os.ReadFile(NamespaceFile)
	return strings.TrimSpace(string(data)), err
}
