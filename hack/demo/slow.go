package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/lastcall-k8s/lastcall/internal/testutil/traffic"
)

// beginSlowRequest sends the webhook an admission's header and half of its body.
// An ordinary one takes a millisecond, so only this one is sure to be in flight
// at the signal. finish sends the rest and checks the answer.
func beginSlowRequest(ctx context.Context, webhook *envtest.WebhookInstallOptions) (finish func() error, err error) {
	body, err := json.Marshal(admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{
		UID: "slow", Operation: admissionv1.Create, Object: runtime.RawExtension{Object: traffic.Workload()},
	}})
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(webhook.LocalServingCAData)
	address := net.JoinHostPort(webhook.LocalServingHost, strconv.Itoa(webhook.LocalServingPort))
	conn, err := (&tls.Dialer{Config: &tls.Config{RootCAs: roots}}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	if err := conn.SetDeadline(time.Now().Add(2 * gracePeriod)); err != nil {
		return nil, err
	}
	half := len(body) / 2
	_, err = fmt.Fprintf(conn, "POST /validate-apps-v1-deployment HTTP/1.1\r\nHost: %s\r\n"+
		"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", address, len(body), body[:half])
	return func() error {
		if _, err := conn.Write(body[half:]); err != nil {
			return err
		}
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		answer, err := io.ReadAll(resp.Body)
		if err == nil && !bytes.Contains(answer, []byte(traffic.Warning)) {
			err = fmt.Errorf("%s without the warning: %s", resp.Status, answer)
		}
		return err
	}, err
}
