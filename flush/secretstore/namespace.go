package secretstore

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lastcall-k8s/lastcall/internal/setting"
)

// chooseNamespace never settles for "default": that would put messages where
// nobody meant them to be.
func chooseNamespace(option string) (string, error) {
	name := cmp.Or(setting.Unquote(option), setting.Unquote(setting.Env("POD_NAMESPACE")))
	if name == "" {
		var err error
		if name, err = setting.ServiceAccountNamespace(); err != nil {
			return "", fmt.Errorf("outside a Pod, set Options.Namespace or POD_NAMESPACE: %w", err)
		}
	}
	name = strings.ToLower(name)
	if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
		return "", fmt.Errorf("the Namespace %q is not valid: %s", name, strings.Join(problems, "; "))
	}
	return name, nil
}
