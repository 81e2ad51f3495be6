package backend

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"
)

// Secrets is the content of a publish Secret.
type Secrets map[string]string

// quiet turns off the log of a call with secrets, which would show the
// driver's error before it is redacted.
func (s Secrets) quiet(ctx context.Context) context.Context {
	if len(s) == 0 {
		return ctx
	}
	return klog.NewContext(ctx, klog.Logger{})
}

// redact removes the secrets that a driver has echoed in its error.
func (s Secrets) redact(err error) error {
	reply, ok := status.FromError(err)
	if err == nil || !ok || len(s) == 0 {
		return err
	}
	// Longest first, so that a secret inside another leaves nothing of the other.
	values := slices.SortedFunc(maps.Values(s), func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, value := range values {
		if value = strings.TrimSpace(value); value != "" {
			quoted := strconv.Quote(value)
			pairs = append(pairs, value, "[redacted]", quoted[1:len(quoted)-1], "[redacted]")
		}
	}
	return status.Error(reply.Code(), strings.NewReplacer(pairs...).Replace(reply.Message()))
}
