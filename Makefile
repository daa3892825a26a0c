# Everything that these targets download or build goes to bin/.
# Go is run in two ways only, because each further set of flags compiles Kubernetes again:
# with the race detector for `make test`, and without cgo for everything else.

IMG ?= controller:latest
CONTAINER_TOOL ?= docker
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
CA_ROOTS ?= $(firstword $(wildcard /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/cert.pem))

KUBERNETES_VERSION := 1.34.3
GOLANGCI_LINT_VERSION := 2.12.2
KUSTOMIZE_VERSION := 5.8.1
SETUP_ENVTEST_VERSION := 0.24.1
GOVULNCHECK_VERSION := 1.8.0

# The commit of the last release. There are no tags yet.
LAST_RELEASE := 10fd5f5

BIN := $(CURDIR)/bin
GO := CGO_ENABLED=0 go
# go.mod names the oldest supported controller-runtime. This prefix runs a command with the newest.
NEWEST := hack/with-version.sh newest
# The race detector needs a C compiler.
RACE := $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
MODULES := . $(patsubst %/go.mod,%,$(wildcard hack/*/go.mod))
# Other systems than Linux always get their tools from Go and setup-envtest.
MICROMAMBA := $(if $(filter linux,$(shell go env GOHOSTOS)),$(shell command -v micromamba 2>/dev/null))

CONTROLLER_GEN := bin/controller-gen
APIDIFF := bin/apidiff
GOLANGCI_LINT := bin/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
KUSTOMIZE := bin/kustomize-$(KUSTOMIZE_VERSION)/bin/kustomize
PROMTOOL := bin/promtool
SETUP_ENVTEST := bin/setup-envtest-$(SETUP_ENVTEST_VERSION)/bin/setup-envtest
KUBERNETES := bin/kubernetes-$(KUBERNETES_VERSION)
KUBECTL ?= kubectl
MKIMAGE := GOOS= GOARCH= $(GO) run ./hack/mkimage -arch $(shell go env GOARCH)

# The control plane's binaries: the user's, else conda-forge's, else setup-envtest's.
ifeq ($(KUBEBUILDER_ASSETS),)
ASSETS := $(KUBERNETES)/bin/kube-apiserver
WITH_ASSETS := KUBEBUILDER_ASSETS="$(CURDIR)/$(KUBERNETES)/bin"
else
WITH_ASSETS := KUBEBUILDER_ASSETS="$(abspath $(KUBEBUILDER_ASSETS))"
endif

.DELETE_ON_ERROR:

.PHONY: help
help: ## List the targets.
	@awk -F ':.*## ' '/^##@/ { printf "\n%s\n", substr($$0, 5) } /^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' Makefile

##@ Try it

.PHONY: demo
demo: build $(ASSETS) ## Send the operator a real SIGTERM and SIGKILL on an embedded control plane.
	$(GO) build -o bin/demo ./hack/demo
	$(WITH_ASSETS) bin/demo -manager bin/manager -webhook config/webhook/manifests.yaml

.PHONY: build
build: ## Build the operator as bin/manager, and the command as bin/lastcall.
	$(GO) build -o bin/manager ./cmd/manager
	$(GO) build -ldflags "-X main.version=$(VERSION)" -o bin/lastcall ./cmd/lastcall

.PHONY: run
run: build ## Run the operator, without its webhook, against the current kubeconfig. ARGS adds flags.
	ENABLE_WEBHOOKS="$${ENABLE_WEBHOOKS:-false}" bin/manager $(ARGS)

##@ Develop

.PHONY: manifests
manifests: $(CONTROLLER_GEN) ## Generate the RBAC and webhook manifests from their markers.
	CGO_ENABLED=0 $(CONTROLLER_GEN) rbac:roleName=manager-role webhook paths=./cmd/...

.PHONY: check-manifests
check-manifests: ## Fail if generating the manifests changes them.
	@before=$$(mktemp -d) && trap 'rm -rf "$$before"' EXIT && cp -R config "$$before" && \
		$(MAKE) --no-print-directory manifests && diff -ru "$$before/config" config

.PHONY: lint
lint: $(GOLANGCI_LINT) ## Run golangci-lint and go vet on every module.
	@status=0; for module in $(MODULES); do \
		echo "lint $$module"; \
		(cd $$module && $(GO) vet -tags e2e ./...) || status=1; \
		(cd $$module && CGO_ENABLED=0 "$(CURDIR)/$(GOLANGCI_LINT)" run --allow-serial-runners \
			--config "$(CURDIR)/.golangci.yml" ./...) || status=1; \
	done; exit $$status

# This needs only Go, make and the network. A test that needs more belongs in another target.
.PHONY: test
test: $(ASSETS) ## Run the unit and envtest tests. TESTFLAGS adds flags.
	$(if $(RACE),,@echo "cgo is off or there is no C compiler: testing without the race detector")
	@status=0; for module in $(filter-out hack/tools,$(MODULES)); do \
		echo "test $$module"; \
		(cd $$module && $(WITH_ASSETS) go test $(RACE) -vet=off -timeout 20m $(TESTFLAGS) ./...) || status=1; \
	done; exit $$status

.PHONY: test-check-long
test-check-long: ## Test that 20 runs of lastcall check agree, also on a busy machine. It takes 20 minutes.
	$(GO) test -vet=off -timeout 1h -run '^TestRunsAgree$$' ./cmd/lastcall -agree 20

.PHONY: test-tools
test-tools: ## Test the script behind apidiff. It needs git and bash.
	$(GO) -C hack/tools test ./...

# promtool reads plain rule files, so it gets the PrometheusRule's spec.
.PHONY: test-alerts
test-alerts: $(PROMTOOL) ## Test the Prometheus alert rules. It needs promtool or apt.
	mkdir -p bin/alerts && cp config/prometheus/rules_test.yaml bin/alerts
	sed '1,/^spec:/d' config/prometheus/rules.yaml >bin/alerts/rules.yaml
	$(PROMTOOL) test rules bin/alerts/rules_test.yaml

# The packages whose behaviour depends on controller-runtime's or client-go's.
VERSION_TESTS := ./manager ./webhookserver ./serve ./flush/kubeevents ./internal/election ./test/dropin
TEST_VERSION := $(WITH_ASSETS) CGO_ENABLED=0 sh -c \
	'go list -m sigs.k8s.io/controller-runtime && go build ./... && go test -vet=off -timeout 20m "$$@"' test $(TESTFLAGS)

.PHONY: test-versions
test-versions: $(ASSETS) ## Test on each later controller-runtime than go.mod's, and check that adding lastcall upgrades nothing.
	hack/check-upgrades.sh v0.23.0 v0.23.3 v0.24.0 v0.24.1 v0.25.0 $$($(NEWEST) go list -m -f '{{.Version}}' sigs.k8s.io/controller-runtime)
	hack/with-version.sh v0.24.1 env $(TEST_VERSION) $(VERSION_TESTS)
	$(NEWEST) env $(TEST_VERSION) $(VERSION_TESTS) ./cmd/manager

# The packages that a plain service can use without linking Kubernetes.
NOKUBE := ./serve ./flush ./flush/dirstore ./flush/httpsink ./flush/slack ./flush/telegram

.PHONY: check-nokube
check-nokube: ## Build and vet the packages for plain services with the tag nokube.
	$(GO) build -tags nokube $(NOKUBE)
	$(GO) vet -tags nokube $(NOKUBE)

.PHONY: check-darwin
check-darwin: ## Build lastcall check and the servers for macOS, where they make other system calls.
	GOOS=darwin $(GO) build ./cmd/lastcall ./serve

# The programs are checked with the versions in go.mod, because `go install` builds them so.
.PHONY: vulncheck
vulncheck: ## Fail if the programs call code with a known vulnerability. It asks Go's online database.
	$(GO) run golang.org/x/vuln/cmd/govulncheck@v$(GOVULNCHECK_VERSION) ./cmd/...

# hack/cluster needs a kubelet, which conda-forge's package has and setup-envtest's lacks.
ifeq ($(E2E_KUBECONFIG),)
test-e2e: $(if $(MICROMAMBA),$(KUBERNETES)/bin/kube-apiserver)
endif

# The tests generate load, and under the race detector would take the cores that the cluster needs.
.PHONY: test-e2e
test-e2e: $(KUSTOMIZE) ## Test the shipped manifests on a real kubelet: a throwaway one, or E2E_KUBECONFIG's.
	$(if $(E2E_KUBECONFIG),,hack/cluster/cluster.sh check)
	$(MAKE) --no-print-directory image IMG=e2e.test/manager:e2e
	GOOS=linux $(GO) build -o bin/linux/fixture ./cmd/internal/fixture
	$(MKIMAGE) -tag e2e.test/fixture:e2e -o bin/fixture.tar bin/linux/fixture
	$(GO) test -tags e2e -c -o bin/e2e.test ./test/e2e
	K8S_BIN="$${K8S_BIN:-$(CURDIR)/$(KUBERNETES)/bin}" E2E_ARCHIVES="bin/image.tar bin/fixture.tar" \
		hack/e2e.sh bin/e2e.test -test.v -test.timeout 30m $(TESTFLAGS)

# Both sides are built with the same dependencies, so that only lastcall's own changes show.
.PHONY: apidiff
apidiff: $(APIDIFF) ## Fail if the public API has changed incompatibly since BASE (default: the last release).
	APIDIFF="$(CURDIR)/$(APIDIFF)" $(NEWEST) hack/apidiff.sh $(or $(BASE),$(LAST_RELEASE))

.PHONY: bench
bench: $(ASSETS) ## Measure lastcall beside what it replaces. ARGS adds flags.
	cd hack/bench && $(WITH_ASSETS) $(GO) run . $(ARGS)

.PHONY: soak
soak: $(if $(MICROMAMBA),$(KUBERNETES)/bin/kube-apiserver) ## Restart an operator 100 times under load on a real kubelet, then inject faults. ARGS adds flags.
	K8S_BIN="$${K8S_BIN:-$(CURDIR)/$(KUBERNETES)/bin}" hack/soak/run.sh $(ARGS)

##@ Deploy

.PHONY: docker-build
docker-build: ## Build the image IMG with Docker.
	$(CONTAINER_TOOL) build --build-arg VERSION="$(VERSION)" -t $(IMG) .

.PHONY: image
image: ## Build the same image without Docker, as bin/image.tar.
	GOOS=linux CGO_ENABLED=0 $(NEWEST) go build -ldflags "-X main.version=$(VERSION)" -o bin/linux/manager ./cmd/manager
	$(MKIMAGE) -tag $(IMG) -ca-roots "$(or $(CA_ROOTS),$(error no CA roots found: set CA_ROOTS to a PEM file))" \
		-o bin/image.tar bin/linux/manager

.PHONY: deploy
deploy: $(KUSTOMIZE) ## Deploy the image IMG to the current kubeconfig's cluster.
	$(render) && $(KUBECTL) apply -f bin/deploy/all.yaml

.PHONY: undeploy
undeploy: $(KUSTOMIZE) ## Remove what deploy made.
	$(render) && $(KUBECTL) delete --ignore-not-found -f bin/deploy/all.yaml

# The image is set in a throwaway overlay, so that deploying leaves config/ as it is.
OVERLAY ?= config/default
render = rm -rf bin/deploy && mkdir -p bin/deploy && (cd bin/deploy && \
	"$(CURDIR)/$(KUSTOMIZE)" create --resources ../../$(OVERLAY) && \
	"$(CURDIR)/$(KUSTOMIZE)" edit set image controller=$(IMG) && \
	"$(CURDIR)/$(KUSTOMIZE)" build -o all.yaml)

##@ Tools

.PHONY: control-plane
control-plane: $(ASSETS) ## Fetch the API server and etcd, and print the value for KUBEBUILDER_ASSETS.
	@$(WITH_ASSETS) && echo "$$KUBEBUILDER_ASSETS"

$(CONTROLLER_GEN): hack/tools/go.mod
	$(GO) -C hack/tools build -o "$(CURDIR)/$@" sigs.k8s.io/controller-tools/cmd/controller-gen && touch $@

$(APIDIFF): hack/tools/go.mod
	$(GO) -C hack/tools build -o "$(CURDIR)/$@" golang.org/x/exp/cmd/apidiff && touch $@

# Neither conda-forge nor `go install` offers promtool. If it is not installed, it is unpacked
# from Debian's or Ubuntu's package, which in older releases is "prometheus".
$(PROMTOOL):
	mkdir -p $(@D)
ifneq ($(shell command -v promtool 2>/dev/null),)
	ln -sf "$$(command -v promtool)" $@
else
	@deb=$$(mktemp -d) && trap 'rm -rf "$$deb"' EXIT && cd "$$deb" && \
		{ apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } && \
		dpkg-deb --extract *.deb . && cp usr/bin/promtool "$(CURDIR)/$@" || \
		{ echo "promtool is missing: install Prometheus, or run apt-get update" >&2; exit 1; }
endif

ifneq ($(MICROMAMBA),)
conda = micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$(abspath $(@D)/..)"

$(GOLANGCI_LINT):
	$(conda) golangci-lint=$(GOLANGCI_LINT_VERSION)

$(KUSTOMIZE):
	$(conda) kustomize=$(KUSTOMIZE_VERSION)

$(KUBERNETES)/bin/kube-apiserver:
	$(conda) kubernetes=$(KUBERNETES_VERSION) etcd
else
install = GOBIN="$(abspath $(@D))" $(GO) install

$(GOLANGCI_LINT):
	$(install) github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)

$(KUSTOMIZE):
	$(install) sigs.k8s.io/kustomize/kustomize/v5@v$(KUSTOMIZE_VERSION)

# It is a module of its own, which has a version for only some of controller-runtime's releases.
$(SETUP_ENVTEST):
	$(install) sigs.k8s.io/controller-runtime/tools/setup-envtest@v$(SETUP_ENVTEST_VERSION)

# setup-envtest does not publish every patch release, so ask for the minor one.
$(KUBERNETES)/bin/kube-apiserver: | $(SETUP_ENVTEST)
	assets=$$($(SETUP_ENVTEST) use $(basename $(KUBERNETES_VERSION)).x --bin-dir "$(BIN)" -p path) && \
		mkdir -p $(@D) && ln -sf "$$assets"/* $(@D)
endif
