package plugin

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
)

func TestPodsWarningIsQuotedOnlyFromWhoHasToAct(t *testing.T) {
	for _, c := range []struct {
		source, reason, message string
		want                    diagnose.Party
	}{
		{"kubelet", "FailedMount", "wrong fs type", diagnose.Kubelet},
		{"attachdetach-controller", "FailedAttachVolume", "denied request", diagnose.ControllerManager},
		{"attachdetach-controller", "FailedAttachVolume", "Multi-Attach error for volume", ""},
		{"default-scheduler", "FailedScheduling", "0/3 nodes are available", ""},
	} {
		e := &corev1.Event{InvolvedObject: corev1.ObjectReference{Kind: "Pod"}, Source: corev1.EventSource{Component: c.source}, Reason: c.reason, Message: c.message}
		for _, who := range []diagnose.Party{diagnose.Kubelet, diagnose.ControllerManager} {
			if got := bearsOn(e, &diagnose.Cause{Who: who}); got != (who == c.want) {
				t.Errorf("%q is quoted for %s: %t", c.message, who, got)
			}
		}
	}
}
