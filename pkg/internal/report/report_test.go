package report

import (
	"encoding/json"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// version1 is a report with the fields whose names the plugin depends on.
const version1 = `{"Version":1,"Driver":"d","Release":"v9","Leader":"a","Elected":true,"LeadsSince":"2026-01-02T03:04:05Z",` +
	`"SettleLeases":[{"namespace":"kube-system","name":"kcm"}],"Off":{"freeze":{"Cause":"permission","Why":"no right"}},` +
	`"Config":{"Mode":"enforce","Policy":{"Unconfirmed":"auto","OutageHold":3,"ExemptDrained":true,"ExemptGone":true},"RetryStart":1,"RetryMax":2,` +
	`"Attaches":true,"Trusted":true,"SeesDetaching":true,"SeesNodes":true,"OnlyReports":true,"ReadsPods":true,"HandsBack":true,` +
	`"FreesLostNodes":true,"DeletesStale":true,"Brakes":true,"Remakes":true,"MarksPods":true,"RestartsPods":true},` +
	`"Window":{"Length":9,"Failover":"2026-01-02T03:04:05Z","Cause":"a failover"},"WindowID":"w","Census":{"Down":4,"All":6},` +
	`"Probe":"failing","ProbeError":"no answer","WriteError":"denied","Calls":[{"Handle":"v","Node":"n","Action":13,"Since":"2026-01-02T03:04:05Z"}],` +
	`"Quiet":[{"UID":"u","Error":"no node ID"}],"Strays":[{"PV":"p","Node":"n","NodeID":"i"}],"FreezeSeenAt":"2026-01-02T03:04:05Z","ClockAhead":5}`

func parse(value string) (*Report, error) {
	return Parse(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{Key: value}}})
}

func TestVersion1KeepsItsNames(t *testing.T) {
	var r Report
	if err := json.Unmarshal([]byte(version1), &r); err != nil {
		t.Fatal(err)
	}
	r.Config = ConfigOf(r.Config.Plan())
	if got, err := json.Marshal(r); string(got) != version1 || r.Calls[0].Action != Unpublish {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestParse_RejectsReportWithoutVersion(t *testing.T) {
	if _, err := parse(strings.Replace(version1, `"Version":1,`, "", 1)); err == nil || !strings.Contains(err.Error(), "use the plugin of the sidecar's release, v9") {
		t.Errorf("got %v", err)
	}
}

func TestLaterVersionIsRefusedByName(t *testing.T) {
	if _, err := parse(`{"Config":"of another type","Version":2,"Release":"v9"}`); err == nil || !strings.Contains(err.Error(), "use the plugin of the sidecar's release, v9") {
		t.Errorf("got %v", err)
	}
}
