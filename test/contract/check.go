package contract

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/cloud/ec2"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
)

const (
	// patience bounds what should end by itself. It is no speed target.
	patience = 3 * time.Minute
	// waitShown is how long a call must go unanswered to count as waiting.
	waitShown  = 8 * time.Second
	rowsAtOnce = 4
)

// Check runs every row on a driver, and returns how many there were.
func Check(t tools.T, kind Kind, driver simdriver.Real) int {
	client := csi.NewControllerClient(simdriver.Dial(t, driver.Socket))
	check := func(row Row) {
		want := row.Replies[kind]
		arranged := func() *scene {
			s := &scene{Cloud: driver.Cloud, t: t, client: client, resume: func() {}}
			s.direct, _ = driver.Cloud.(cloud.Direct)
			s.handle, s.here = s.NewVolume(), s.NewMachine()
			row.arrange(s)
			return s
		}
		var got Replies
		s := arranged()
		if got.Probe, got.Listing = s.look(); kind == EBS && got.Probe == codes.Unimplemented.String() && got.Listing == got.Probe {
			got = Replies{Probe: s.describeVolume(), Machine: s.describeInstance()}
		}
		got.Publish = s.outcome(publish, want.Publish)
		got.Unpublish = arranged().outcome(unpublish, want.Unpublish)
		if got != want {
			t.Errorf("%s, %s:\n   got %+v\n  want %+v", kind, row.Name, got, want)
		}
	}
	rows := slices.DeleteFunc(slices.Clone(Rows), func(row Row) bool { return row.Replies[kind] == Replies{} })
	alone := func(row Row) bool { return row.Name == revoked || row.Name == instancesDenied }
	workqueue.ParallelizeUntil(context.Background(), rowsAtOnce, len(rows), func(i int) {
		if !alone(rows[i]) {
			check(rows[i])
		}
	})
	for _, row := range rows {
		if alone(row) {
			check(row)
		}
	}
	return len(rows)
}

// scene is one volume and one machine.
type scene struct {
	cloud.Cloud
	t            tools.T
	client       csi.ControllerClient
	handle, here string
	// resume ends what arrange has left under way.
	resume func()
	// direct is nil unless the driver is in direct mode.
	direct        cloud.Direct
	volumeContext map[string]string
	multiAZ       bool
}

type method bool

const publish, unpublish method = true, false

func (s *scene) call(ctx context.Context, m method) (err error) {
	if m == unpublish {
		_, err = s.client.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{
			VolumeId: s.handle, NodeId: s.here, Reason: csi.ControllerUnpublishVolumeRequest_NODE_CLEANUP_SUCCEEDED,
		})
		return err
	}
	_, err = s.client.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: s.handle, NodeId: s.here, VolumeContext: s.volumeContext,
		VolumeCapability: &csi.VolumeCapability{
			AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		},
	})
	return err
}

func eventually(done func() bool) bool {
	return wait.PollUntilContextTimeout(context.Background(), 100*time.Millisecond, patience, true, func(context.Context) (bool, error) { return done(), nil }) == nil
}

// begin makes a call that the cloud leaves halfway.
func (s *scene) begin(m method) (giveUp func()) { return s.beginWith(m, s.Stall) }

func (s *scene) beginWith(m method, stall func(string) (func() bool, func())) (giveUp func()) {
	s.Set(s.handle, s.here, m == unpublish)
	halfway, resume := stall(s.handle)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	ended := make(chan error, 1)
	go func() { ended <- s.call(ctx, m) }()
	s.t.Cleanup(cancel)
	if s.resume = resume; !eventually(halfway) {
		s.t.Errorf("the first call never got halfway: %v", <-ended)
	}
	return func() {
		cancel()
		// Nothing shows when the driver has noticed, and until then EBS's refuses every call.
		time.Sleep(waitShown / 4)
	}
}

// outcome makes a call, lets the cloud finish, and describes both. want says what is worth waiting for.
func (s *scene) outcome(m method, want string) string {
	deadline := patience
	if strings.HasPrefix(want, "waits") {
		deadline = waitShown
	}
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	began := time.Now()
	reply := status.Code(s.call(ctx, m)).String()
	// The driver has the same deadline, and may report it as its own failure.
	if time.Since(began) > deadline-time.Second {
		reply = "waits"
		time.Sleep(waitShown / 4) // for the driver to notice that its caller has gone
	}
	s.resume()
	// What a change under way has left behind can look like the end, so the state must last.
	time.Sleep(waitShown / 4)
	eventually(func() bool { return !strings.HasPrefix(want, reply) || want == reply+" → "+s.describeLocation() })
	return reply + " → " + s.describeLocation()
}

// describeLocation returns the part of a table cell that follows the arrow.
func (s *scene) describeLocation() string {
	nodeIDs := s.Nodes(s.handle)
	location := strings.Replace(s.name(nodeIDs), "none", "free", 1)
	if s.direct != nil && slices.ContainsFunc(nodeIDs, func(nodeID string) bool { return !s.direct.IsStaged(s.handle, nodeID) }) {
		location += ", unstaged"
	}
	if s.multiAZ {
		volume, err := ec2.DescribeVolume(s.Env(), s.handle)
		tools.Check(s.t, err)
		if volume.Zone == ec2.StandbyZone {
			location += ", failed over"
		}
	}
	return location
}

func (s *scene) name(nodes []string) string {
	switch {
	case len(nodes) == 0:
		return "none"
	case slices.Contains(nodes, s.here):
		return "here"
	}
	return "elsewhere"
}

func (s *scene) look() (probe, listing string) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	one, err := s.client.ControllerGetVolume(ctx, &csi.ControllerGetVolumeRequest{VolumeId: s.handle})
	if probe = status.Code(err).String(); err == nil {
		probe = s.name(one.GetStatus().GetPublishedNodeIds())
	}
	all, err := s.client.ListVolumes(ctx, &csi.ListVolumesRequest{})
	if listing = status.Code(err).String(); err == nil {
		listing = "omitted"
	}
	for _, entry := range all.GetEntries() {
		if entry.GetVolume().GetVolumeId() == s.handle {
			listing = s.name(entry.GetStatus().GetPublishedNodeIds())
		}
	}
	return probe, listing
}

func (s *scene) describeVolume() string {
	v, err := ec2.DescribeVolume(s.Env(), s.handle)
	if refusal, ok := errors.AsType[ec2.Refusal](err); ok {
		return refusal.Code
	}
	if tools.Check(s.t, err); v.ID == "" {
		return "omitted"
	}
	return strings.Join(append([]string{s.name(v.Instances)}, v.States...), ", ")
}

func (s *scene) describeInstance() string {
	i, err := ec2.DescribeInstance(s.Env(), s.here)
	if refusal, ok := errors.AsType[ec2.Refusal](err); ok {
		return refusal.Code
	}
	if tools.Check(s.t, err); i.Reason == ec2.Hibernation {
		return i.State + ", to hibernate"
	}
	return i.State
}
