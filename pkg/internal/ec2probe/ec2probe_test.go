package ec2probe

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/service/ec2"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/test/cloud"
	moto "github.com/holdfast-csi/holdfast/test/cloud/ec2"
)

// strictEC2 has what moto lacks: the limit on filter values, pages that end
// early, throttling, and every attachment state.
type strictEC2 struct {
	calls, throttle atomic.Int64
	stall           sync.RWMutex
}

var attachments = map[string]string{
	"vol-attaching": "<instanceId>i-1</instanceId><status>attaching</status>",
	"vol-detaching": "<instanceId>i-1</instanceId><status>detaching</status>",
	"vol-busy":      "<instanceId>i-1</instanceId><status>busy</status>",
	"vol-detached":  "<instanceId>i-1</instanceId><status>detached</status>",
	"vol-managed":   "<associatedResource>arn:aws:ecs:task</associatedResource><status>attached</status>",
}

func (e *strictEC2) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e.calls.Add(1)
	e.stall.RLock()
	defer e.stall.RUnlock()
	refuse := func(status int, code string) {
		http.Error(w, "<Response><Errors><Error><Code>"+code+"</Code></Error></Errors></Response>", status)
	}
	var ids []string
	for n := 1; r.FormValue(fmt.Sprint("Filter.1.Value.", n)) != ""; n++ {
		ids = append(ids, r.FormValue(fmt.Sprint("Filter.1.Value.", n)))
	}
	switch {
	case e.throttle.Add(-1) >= 0:
		refuse(http.StatusServiceUnavailable, "RequestLimitExceeded")
		return
	case len(ids) > 200:
		refuse(http.StatusBadRequest, "FilterLimitExceeded")
		return
	case len(ids) == 0 || r.FormValue("Filter.1.Name") != "volume-id" || strings.ContainsAny(strings.Join(ids, ""), "*:"):
		refuse(http.StatusBadRequest, "InvalidParameterValue")
		return
	}
	start, _ := strconv.Atoi(r.FormValue("NextToken"))
	end := min(start+150, len(ids))
	reply := "<DescribeVolumesResponse><volumeSet>"
	for _, id := range ids[start:end] {
		if attachment, ok := attachments[id]; ok {
			reply += "<item><volumeId>" + id + "</volumeId><attachmentSet><item>" + attachment + "</item></attachmentSet></item>"
		} else if id != "vol-unknown" {
			reply += "<item><volumeId>" + id + "</volumeId></item>"
		}
	}
	if reply += "</volumeSet>"; end < len(ids) {
		reply += fmt.Sprintf("<nextToken>%d</nextToken>", end)
	}
	fmt.Fprint(w, reply+"</DescribeVolumesResponse>")
}

// configure leaves no AWS setting but dummy credentials, a loopback endpoint and the given ones.
func configure(t *testing.T, endpoint string, settings ...string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	// The SDK's client for credentials ignores AWS_ENDPOINT_URL. The dead proxy stops whatever else would leave the machine.
	closed := []string{"AWS_ENDPOINT_URL_STS=" + endpoint, "HTTPS_PROXY=http://127.0.0.1:1", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull}
	for _, setting := range slices.Concat(moto.Env(endpoint), closed, settings) {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
}

func connected(t *testing.T) *Probe {
	client, err := connect(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	probe := newProbe(client, time.Minute)
	probe.looks.SetLimit(rate.Inf)
	return probe
}

func start(t *testing.T) (*Probe, *strictEC2) {
	ec2 := &strictEC2{}
	server := httptest.NewServer(ec2)
	t.Cleanup(server.Close)
	configure(t, server.URL)
	return connected(t), ec2
}

func TestProbeAgreesWithMoto(t *testing.T) {
	account := moto.Start(t)
	configure(t, "", account.Env()...)
	probe, handle, instance := connected(t), account.NewVolume(), account.NewMachine()
	for _, want := range [][]string{{instance}, nil} {
		account.Set(handle, instance, want != nil)
		if got, err := probe.Look(t.Context(), handle); err != nil || !got.Authoritative || !slices.Equal(got.NodeIDs, want) {
			t.Errorf("got %v, %v, want %v", got, err, want)
		}
	}
	// The two are asked about in one call.
	other := account.NewMachine()
	account.Put(other, cloud.Stopped)
	for _, c := range []struct {
		state cloud.State
		want  gate.InstanceState
	}{{cloud.Hibernated, gate.InstanceMayRun}, {cloud.Running, gate.InstanceMayRun}, {cloud.Stopped, gate.InstanceOff}, {cloud.Deleted, gate.InstanceOff}} {
		account.Put(instance, c.state)
		got, err := probe.listMachines(t.Context(), sets.New(instance, other, "i-unknown"))
		if want := map[string]gate.InstanceState{instance: c.want, other: gate.InstanceOff}; err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: got %v, %v, want %v", c.state, got, err, want)
		}
	}
	account.Revoke()
	if _, err := probe.Look(t.Context(), handle); resultOf(err) != denied {
		t.Errorf("with wrong credentials: %v", err)
	}
}

func TestOnlyAConfigurationThatCanNeverWorkIsRefused(t *testing.T) {
	for setting, cause := range map[string]string{
		"AWS_REGION=": "set AWS_REGION", "AWS_USE_FIPS_ENDPOINT=true": "FIPS and custom endpoint", "AWS_USE_FIPS_ENDPOINT=perhaps": "AWS_USE_FIPS_ENDPOINT",
		"AWS_EC2_ENDPOINT=no-scheme": "no-scheme", "AWS_ACCESS_KEY_ID=wrong": "",
	} {
		configure(t, "http://127.0.0.1:1", setting)
		if _, err := connect(t.Context(), nil); (err == nil) != (cause == "") || !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("%s: got %v, want %q", setting, err, cause)
		}
	}
}

func TestDriversEndpointIsHonoured(t *testing.T) {
	ec2 := &strictEC2{}
	server := httptest.NewServer(ec2)
	defer server.Close()
	configure(t, "http://127.0.0.1:1", "AWS_EC2_ENDPOINT="+server.URL, "AWS_ENDPOINT_URL_EC2=http://127.0.0.1:1")
	if _, err := connected(t).Look(t.Context(), "vol-1"); err != nil || ec2.calls.Load() != 1 {
		t.Errorf("%d calls, %v", ec2.calls.Load(), err)
	}
}

func TestThrottlingIsNotRepeatedByTheSDK(t *testing.T) {
	probe, ec2 := start(t)
	ec2.throttle.Store(1)
	if _, err := probe.client.volumes(t.Context(), &sdk.DescribeVolumesInput{}); resultOf(err) != overBudget || ec2.calls.Load() != 1 {
		t.Errorf("%d calls, %v", ec2.calls.Load(), err)
	}
}

func TestWhatCountsAsPublished(t *testing.T) {
	probe, _ := start(t)
	here := []string{"i-1"}
	leaving, gone := model.Placement{NodeIDs: here, Detaching: here, Authoritative: true}, model.Placement{Authoritative: true}
	for handle, want := range map[string]model.Placement{
		"vol-attaching": {NodeIDs: here, Authoritative: true}, "vol-detaching": leaving, "vol-busy": leaving, "vol-detached": gone, "vol-available": gone,
		"vol-managed": {}, "vol-unknown": {VolumeNotFound: true}, "local-ebs://dev/xvdba": {NotQueried: true}, "vol-*": {NotQueried: true},
	} {
		if got, err := probe.Look(t.Context(), handle); err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s: got %v, %v, want %v", handle, got, err, want)
		}
	}
}

func TestListingKeepsToTheFilterLimitAndFollowsPagesThroughThrottling(t *testing.T) {
	probe, ec2 := start(t)
	handles := sets.New[string]()
	for n := range 450 {
		handles.Insert(fmt.Sprint("vol-", n))
	}
	ec2.throttle.Store(1)
	placements, err := probe.List(t.Context(), handles)
	if err != nil {
		t.Fatal(err)
	}
	for handle := range handles {
		if !placements[handle].Authoritative {
			t.Fatalf("%s was not found", handle)
		}
	}
}

func TestProbesThatWaitTogetherShareALaterCall(t *testing.T) {
	probe, ec2 := start(t)
	var looks sync.WaitGroup
	look := func(handle string) {
		looks.Go(func() {
			if got, err := probe.Look(t.Context(), handle); err != nil || fmt.Sprint(got) != fmt.Sprint(model.Placement{Authoritative: true}) {
				t.Errorf("%s: %v, %v", handle, got, err)
			}
		})
	}
	waiting := func() int {
		probe.volumes.mu.Lock()
		defer probe.volumes.mu.Unlock()
		if probe.volumes.next == nil {
			return 0
		}
		return probe.volumes.next.ids.Len()
	}
	ec2.stall.Lock()
	for look("vol-0"); ec2.calls.Load() == 0; {
		time.Sleep(time.Millisecond)
	}
	for n := range 100 {
		look(fmt.Sprint("vol-", n))
	}
	for waiting() < 100 {
		time.Sleep(time.Millisecond)
	}
	ec2.stall.Unlock()
	if looks.Wait(); ec2.calls.Load() != 2 {
		t.Errorf("%d calls, want 2", ec2.calls.Load())
	}
}
