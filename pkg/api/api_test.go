package api

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	_ "github.com/holdfast-csi/holdfast/pkg/internal/seeded"
)

// These are what format version 1 stores. Every later release must read them.
const (
	savedV1 = `{"version":1,"volumeHandle":"vol-1","nodeID":"i-1","claim":{"namespace":"shop","name":"data"},` +
		`"secret":{"namespace":"kube-system","name":"cloud"},"multiNode":true,"migrated":true}`
	recordKeyV1 = "holdfast.csi/kept-35971be6e9bb024a895582fe"
	recordV1    = `{"version":1,"node":"node-1","nodeID":"i-1","attachmentUID":"a","pvUID":"p","time":"2026-01-02T03:04:05Z",` +
		`"claim":{"namespace":"shop","name":"data"},"publishing":true,"detaching":true}`
)

func TestVersion1IsReadWhole(t *testing.T) {
	saved, err := ParseSaved(savedV1)
	if err != nil || saved.Encode() != savedV1 {
		t.Errorf("saved: %s, %v", saved.Encode(), err)
	}
	record, err := ParseRecord(recordKeyV1, recordV1)
	if err != nil || record.Encode() != recordV1 {
		t.Errorf("record: %s, %v", record.Encode(), err)
	}
}

func TestUnreadableValuesNameTheirCause(t *testing.T) {
	for value, cause := range map[string]string{
		"": "damaged", "null": "no format version", "[]": "damaged", `{"version":"1"}`: "damaged", `{"version":1}`: "damaged",
		`{"version":2,"nodeID":7}`: "format version 2",
	} {
		_, savedErr := ParseSaved(value)
		_, recordErr := ParseRecord(recordKeyV1, value)
		for _, err := range []error{savedErr, recordErr} {
			if err == nil || !strings.Contains(err.Error(), cause) || errors.Is(err, ErrLaterVersion) != strings.Contains(value, ":2") {
				t.Errorf("%q: %v", value, err)
			}
		}
	}
	if _, err := ParseRecord(RecordKey("node-2"), recordV1); err == nil {
		t.Error("a record under another node's key was read")
	}
}

func TestNames(t *testing.T) {
	for got, want := range map[string]string{
		Finalizer("ebs.csi.aws.com"):          "external-attacher/ebs-csi-aws-com",
		Finalizer("odd_name."):                "external-attacher/odd-name-X",
		LeaseName("cinder.csi.openstack.org"): "external-attacher-leader-cinder-csi-openstack-org",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAllowed(t *testing.T) {
	for value, want := range map[string]bool{"allow": true, "  Allow\n\n": true, "ALLOW": true, "": false, "true": false, "disallow": false} {
		if got, err := Allowed(map[string]string{AnnotationDetach: value}); got != want || (err == nil) != want {
			t.Errorf("%q: %v, %v", value, got, err)
		}
	}
	if got, err := Allowed(nil); got || err != nil {
		t.Errorf("no annotation: %v, %v", got, err)
	}
}

var (
	anyText = rapid.StringN(1, 300, -1)
	anyRef  = rapid.Ptr(rapid.Custom(func(t *rapid.T) Ref { return Ref{anyText.Draw(t, "namespace"), anyText.Draw(t, "name")} }), true)
)

func TestAnySavedComesBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Saved{
			FormatVersion, anyText.Draw(t, "handle"), anyText.Draw(t, "id"), anyRef.Draw(t, "claim"), anyRef.Draw(t, "secret"),
			rapid.Bool().Draw(t, "multi"), rapid.Bool().Draw(t, "migrated"), rapid.Bool().Draw(t, "marks"),
		}
		if got, err := ParseSaved(want.Encode()); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}

func TestAnyRecordComesBackUnderAValidKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Record{
			FormatVersion, anyText.Draw(t, "node"), anyText.Draw(t, "id"), types.UID(anyText.Draw(t, "va")), types.UID(anyText.Draw(t, "pv")),
			metav1.NewTime(time.Unix(rapid.Int64Range(1, 1<<33).Draw(t, "time"), 0)), anyRef.Draw(t, "claim"),
			rapid.SampledFrom([]metav1.Time{{}, metav1.Unix(1<<30, 0)}).Draw(t, "since"), rapid.Bool().Draw(t, "publishing"), rapid.Bool().Draw(t, "detaching"),
			rapid.SampledFrom([]Observations{{}, allObservations}).Draw(t, "observations"),
		}
		key := RecordKey(want.Node)
		got := Records(map[string]string{key: want.Encode(), AnnotationHeld: "InUse"})
		if !reflect.DeepEqual(got, []Entry{{Key: key, Record: want}}) || len(content.IsLabelKey(key)) > 0 {
			t.Fatalf("got %+v", got)
		}
	})
}

// Whatever is accepted must name a volume and a node, and survive being written again.

func FuzzSaved(f *testing.F) {
	f.Add(savedV1)
	f.Add(`{"version":1,"volumeHandle":"v","nodeID":""}`)
	f.Fuzz(func(t *testing.T, value string) {
		saved, err := ParseSaved(value)
		if err != nil {
			return
		}
		if again, err := ParseSaved(saved.Encode()); err != nil || !reflect.DeepEqual(again, saved) || saved.NodeID == "" || saved.VolumeHandle == "" {
			t.Errorf("%+v became %+v, %v", saved, again, err)
		}
	})
}

func FuzzRecord(f *testing.F) {
	f.Add(recordV1)
	f.Add(strings.Replace(recordV1, "05Z", "05.5+23:00", 1))
	f.Fuzz(func(t *testing.T, value string) {
		record, err := ParseRecord(recordKeyV1, value)
		if err != nil {
			return
		}
		if again, err := ParseRecord(recordKeyV1, record.Encode()); err != nil || again.Encode() != record.Encode() || record.NodeID == "" {
			t.Errorf("%+v became %+v, %v", record, again, err)
		}
	})
}
