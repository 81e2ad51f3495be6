package ec2probe

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestPassingTroubleIsNoLack(t *testing.T) {
	token := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(token, []byte("dummy"), 0o600); err != nil {
		t.Fatal(err)
	}
	const noRegion, noCredentials, noRight = "no AWS region", "no AWS credentials", "EC2 denies ec2:DescribeVolumes"
	noKeys, unnamed := []string{"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="}, []string{"AWS_REGION="}
	irsa := func(token string) []string {
		return slices.Concat(noKeys, []string{"AWS_ROLE_ARN=arn:aws:iam::123456789012:role/dummy", "AWS_WEB_IDENTITY_TOKEN_FILE=" + token})
	}
	for name, c := range map[string]struct {
		settings []string
		// status and code are the reply of both STS and EC2.
		status   int
		code     string
		nodesErr error
		lack     string
	}{
		"no region":          {settings: unnamed, lack: noRegion},
		"the Nodes are away": {settings: unnamed, nodesErr: errors.New("timeout")},
		"no credentials":     {settings: noKeys, lack: noCredentials},
		"no token":           {settings: irsa(token + ".not"), lack: noCredentials},
		"STS denies":         {settings: irsa(token), status: http.StatusForbidden, code: "AccessDenied", lack: noCredentials},
		"STS throttles":      {settings: irsa(token), status: http.StatusBadRequest, code: "Throttling"},
		"STS fails":          {settings: irsa(token), status: http.StatusInternalServerError, code: "InternalFailure"},
		"STS is away":        {settings: append(irsa(token), "AWS_ENDPOINT_URL_STS=http://127.0.0.1:1")},
		"EC2 denies":         {status: http.StatusForbidden, code: "UnauthorizedOperation", lack: noRight},
		"EC2 fails":          {status: http.StatusInternalServerError, code: "InternalError"},
		"EC2 is away":        {settings: []string{"AWS_ENDPOINT_URL=http://127.0.0.1:1"}},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				http.Error(w, fmt.Sprintf("<Response>%[1]s<Errors>%[1]s</Errors></Response>", "<Error><Code>"+c.code+"</Code></Error>"), c.status)
			}))
			defer server.Close()
			configure(t, server.URL, append(c.settings, "AWS_MAX_ATTEMPTS=1")...)
			err := NewAuto(time.Minute).try(t.Context(), func(context.Context) (string, error) { return "", c.nodesErr })
			if got, _ := errors.AsType[lack](err); err == nil || got.what != c.lack {
				t.Errorf("got %v, want the lack %q", err, c.lack)
			}
		})
	}
}

func TestOneRefusalIsNoLack(t *testing.T) {
	var refused refusals
	began := time.Now()
	for _, try := range []struct {
		second time.Duration
		what   string
		lacks  bool
	}{{0, "denied", false}, {9, "denied", false}, {10, "", false}, {11, "denied", false}, {21, "denied", true}} {
		if got := refused.twice(try.what, began.Add(try.second*time.Second)); got != try.lacks {
			t.Errorf("after %d s: got %v", try.second, got)
		}
	}
}
