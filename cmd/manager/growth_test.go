package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
)

// BenchmarkHundredThousandPods fails if ten times the Pods and ReplicaSets take
// more than ten times the memory, counted from that of an empty cluster. Run it
// with -benchtime=1x, on Linux.
func BenchmarkHundredThousandPods(b *testing.B) {
	binary := buildBinary(b)
	peakMiB := func(pods int) float64 {
		server := httptest.NewServer(fakeAPIServer(modelPod(b), pods))
		defer server.Close()
		config := write(b, b.TempDir(), "kubeconfig", fmt.Sprintf(
			"clusters: [{name: c, cluster: {server: %q}}]\ncontexts: [{name: c, context: {cluster: c}}]\ncurrent-context: c", server.URL))
		o := startBinary(b, binary, nil, "--kubeconfig", config)
		defer o.kill()
		o.awaitLog(watching)
		return o.peakMiB()
	}
	for b.Loop() {
		empty, small, large := peakMiB(0), peakMiB(10_000), peakMiB(100_000)
		growth := (large - empty) / (small - empty)
		if growth > 10 {
			b.Errorf("ten times the Pods took %.1f times the memory", growth)
		}
		b.ReportMetric(empty, "empty-MiB")
		b.ReportMetric(small, "10k-MiB")
		b.ReportMetric(large, "100k-MiB")
		b.ReportMetric(growth, "growth-ratio")
	}
}

// fakeAPIServer lists Pods and their ReplicaSets, which it makes up page by page.
// Nothing ever changes.
func fakeAPIServer(model corev1.Pod, pods int) http.Handler {
	mux := http.NewServeMux()
	for path, body := range map[string]string{
		"/api":  `{"versions":["v1"]}`,
		"/apis": `{"groups":[{"name":"apps","versions":[{"groupVersion":"apps/v1","version":"v1"}]},{"name":"batch","versions":[{"groupVersion":"batch/v1","version":"v1"}]}]}`,

		"/api/v1":        `{"groupVersion":"v1","resources":[{"name":"pods","kind":"Pod","namespaced":true}]}`,
		"/apis/apps/v1":  `{"groupVersion":"apps/v1","resources":[{"name":"replicasets","kind":"ReplicaSet","namespaced":true}]}`,
		"/apis/batch/v1": `{"groupVersion":"batch/v1","resources":[{"name":"jobs","kind":"Job","namespaced":true}]}`,
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", runtime.ContentTypeJSON)
			fmt.Fprint(w, body)
		})
	}
	objectMeta := func(name, ownerKind, owner string) metav1.ObjectMeta {
		uid := func(name string) types.UID { return types.UID(fmt.Sprintf("%36s", name)) }
		m := *model.ObjectMeta.DeepCopy()
		m.Namespace, m.Name, m.UID, m.ResourceVersion = "shop", name, uid(name), "123456789"
		m.OwnerReferences[0].Kind, m.OwnerReferences[0].Name, m.OwnerReferences[0].UID = ownerKind, owner, uid(owner)
		return m
	}
	mux.Handle("/api/v1/pods", listOf(pods, func(w http.ResponseWriter, position metav1.ListMeta, from, to int) {
		list := &corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, ListMeta: position}
		for i := from; i < to; i++ {
			pod := model
			pod.ObjectMeta = objectMeta(podName(i), "ReplicaSet", deploymentName(i/podsPerDeployment)+"-"+model.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
			list.Items = append(list.Items, pod)
		}
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		_ = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(list, w)
	}))
	replicaSets := func(w http.ResponseWriter, position metav1.ListMeta, from, to int) {
		list := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"}, ListMeta: position}
		for i := from; i < to; i++ {
			deployment, hash := deploymentName(i/len(templateHashes)), templateHashes[i%len(templateHashes)]
			list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: objectMeta(deployment+"-"+hash, "Deployment", deployment)})
		}
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		_ = json.NewEncoder(w).Encode(list)
	}
	mux.Handle("/apis/apps/v1/replicasets", listOf(pods/podsPerDeployment*len(templateHashes), replicaSets))
	mux.Handle("/apis/batch/v1/jobs", listOf(0, replicaSets))
	return mux
}

// listOf serves n objects in pages, like an API server that cannot stream a list.
func listOf(n int, writePage func(w http.ResponseWriter, position metav1.ListMeta, from, to int)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case query.Has("sendInitialEvents"):
			w.WriteHeader(http.StatusUnprocessableEntity)
		case query.Has("watch"):
			w.Header().Set("Content-Type", runtime.ContentTypeJSON)
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		default:
			from, _ := strconv.Atoi(query.Get("continue"))
			limit, _ := strconv.Atoi(query.Get("limit"))
			to, position := n, metav1.ListMeta{ResourceVersion: "123456789"}
			if limit > 0 && from+limit < n {
				to, position.Continue = from+limit, strconv.Itoa(from+limit)
			}
			writePage(w, position, from, to)
		}
	}
}
