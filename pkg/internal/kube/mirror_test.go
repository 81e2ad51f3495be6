package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// interrupted serves an endless list, and cancels the caller after the first page's headers.
type interrupted struct {
	cancel context.CancelFunc
	pages  int
}

func (i *interrupted) RoundTrip(r *http.Request) (*http.Response, error) {
	if i.pages++; i.pages > 1 {
		return nil, errors.New("asked for another page")
	}
	i.cancel()
	body, server := io.Pipe()
	go func() {
		err := r.Context().Err()
		if err == nil {
			_, err = io.WriteString(server, `{"apiVersion":"coordination.k8s.io/v1","kind":"LeaseList","metadata":{"continue":"more"}}`)
		}
		server.CloseWithError(err)
	}()
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: body}, nil
}

// A replica that wins the Lease at once stops its standby's mirror in the middle of the first list.
func TestListThatIsCalledOffEndsQuietly(t *testing.T) {
	var log strings.Builder
	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&log)))))
	defer cancel()
	client, err := NewClient(&rest.Config{Host: "http://127.0.0.1", Transport: &interrupted{cancel: cancel}})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := MirrorLease(client, api.Ref{Namespace: "a", Name: "b"}).listOurs(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("the list ended with %v, want its cancellation", err)
	}
	if log.Len() > 0 {
		t.Errorf("logged %s", &log)
	}
}
