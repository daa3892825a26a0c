package v1

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/lastcall-k8s/lastcall/cmd/internal/shell"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// shapes make the containers of a Deployment of about n bytes, in the forms that cost most.
var shapes = map[string]func(n int) []corev1.Container{
	"one-variable": func(n int) []corev1.Container {
		return []corev1.Container{{Env: []corev1.EnvVar{{Name: "LASTCALL_GRACE_PERIOD", Value: strings.Repeat("a ", n/2)}}}}
	},
	"references": func(n int) []corev1.Container {
		c := corev1.Container{Command: []string{"/manager", "--grace-period=$(V0)"}}
		for i := range n / 50 {
			c.Env = append(c.Env, corev1.EnvVar{Name: fmt.Sprint("V", i), Value: "1m"})
			c.Args = append(c.Args, fmt.Sprintf("$(V%d)", i))
		}
		return []corev1.Container{c}
	},
	"open-references": func(n int) []corev1.Container {
		// The words grow with the Deployment, so that a cost that is quadratic in a word shows.
		words := slices.Repeat([]string{strings.Repeat("$($$", n/200/4)}, 200)
		return []corev1.Container{{Command: []string{"/manager", "--grace-period=60"}, Args: words}}
	},
	"containers": func(n int) []corev1.Container {
		return slices.Repeat([]corev1.Container{{Args: []string{"/manager", "--grace-period=60"}}}, n/60)
	},
	"long-scripts":   scripts(strings.Repeat("sleep 1;", shell.MaxScript/8-5)),
	"nested-scripts": scripts(strings.Repeat("( ", shell.MaxBrackets) + "a" + strings.Repeat(" )", shell.MaxBrackets) + ";"),
}

func scripts(script string) func(int) []corev1.Container {
	return func(n int) []corev1.Container {
		command := []string{"sh", "-c", script + "manager --grace-period=60"}
		c := corev1.Container{Command: command, Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: command}}}}
		return slices.Repeat([]corev1.Container{c}, n/len(script)/2)
	}
}

// BenchmarkAdmission compares the time for each byte of a Deployment of 3 MB,
// the most that an API server takes, with that of one a tenth of the size. The
// ratio is about 1 for linear time, and 10 for quadratic.
func BenchmarkAdmission(b *testing.B) {
	hook := admission.WithValidator(scheme.Scheme, validator[*appsv1.Deployment]{
		template: func(d *appsv1.Deployment) *corev1.PodTemplateSpec { return &d.Spec.Template },
	})
	for name, shape := range shapes {
		b.Run(name, func(b *testing.B) {
			var requests [2]admission.Request
			for i, n := range []int{300_000, 3_000_000} {
				var d appsv1.Deployment
				d.Spec.Template.Spec.Containers = shape(n)
				requests[i].Operation, requests[i].Object.Raw = admissionv1.Create, expect.Must(json.Marshal(d))
			}
			var perByte [2]float64
			for b.Loop() {
				for i, request := range requests {
					start := time.Now()
					if response := hook.Handle(b.Context(), request); !response.Allowed || len(response.Warnings) == 0 {
						b.Fatalf("got %+v, want a warning", response.Result)
					}
					perByte[i] += float64(time.Since(start)) / float64(len(request.Object.Raw))
				}
			}
			b.ReportMetric(perByte[1]/float64(b.N), "ns/byte")
			b.ReportMetric(perByte[1]/perByte[0], "per-byte-ratio")
		})
	}
}
