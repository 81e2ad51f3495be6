package plugin

import (
	"errors"
	"strings"
	"testing"

	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
)

func TestRollbackThatIsUncheckedIsNotSafe(t *testing.T) {
	if r := checkRollback(diagnose.New(diagnose.Objects{}), ""); !r.Safe || r.Unchecked != "" {
		t.Errorf("with all read and nothing amiss: %+v", r)
	}
	for _, kind := range []diagnose.Kind{diagnose.Nodes, diagnose.CSINodes, diagnose.CSIDrivers} {
		inv := diagnose.New(diagnose.Objects{Unread: map[diagnose.Kind]error{kind: errors.New("forbidden")}})
		if r := checkRollback(inv, ""); r.Safe || !strings.Contains(r.Unchecked, string(kind)) {
			t.Errorf("without %s: %+v", kind, r)
		}
	}
}
