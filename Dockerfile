# `make image` builds the same image without Docker: keep hack/mkimage in step with the last stage.
# Docker's legacy builder sets neither BUILDPLATFORM nor TARGETARCH, and builds for its own machine.
FROM --platform=${BUILDPLATFORM:-linux} golang:1.26 AS build
WORKDIR /src
# go.mod names the oldest supported dependencies. The image gets the newest.
COPY go.mod go.sum ./
COPY hack/with-version.sh hack/
RUN hack/with-version.sh newest go mod download
COPY . .
ARG TARGETARCH
# The build context has no .git, so `make docker-build` passes the version.
ARG VERSION
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH hack/with-version.sh newest \
    go build -ldflags "-X main.version=$VERSION" -o /manager ./cmd/manager

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /manager /manager
USER 65532:65532
ENTRYPOINT ["/manager"]
