package simdriver

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/cloud/ec2"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// enter is the EBS driver's lock on a volume and node. It ends with the caller's patience, and EC2's work does not.
func (s *simulation) enter(o order) (leave func(), err error) {
	key := [2]string{o.handle, o.nodeID}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inFlight.Has(key) {
		return nil, status.Errorf(codes.Aborted, "an operation on volume %s is in progress", o.handle)
	}
	s.inFlight.Insert(key)
	leave = sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.inFlight.Delete(key)
	})
	context.AfterFunc(o.ctx, leave)
	return leave, nil
}

func (s *simulation) EnableMultiAZ(handle string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.volumes[handle].multiAZ = true
}

func (s *simulation) NewStandbyMachine() string {
	nodeID := s.NewMachine()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.standbyMachines.Insert(nodeID)
	return nodeID
}

func (s *simulation) getActiveZone(handle string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v := s.volumes[handle]; v != nil && v.failedOver {
		return ec2.StandbyZone
	}
	return ec2.PrimaryZone
}

func (s *simulation) ec2Attach(o order) course {
	v := s.visible(o.handle)
	// Unless the volume context rules out Multi-AZ, the driver describes the volume
	// and fails it over to the instance's zone before it calls AttachVolume.
	describesVolume := o.volumeContext["isMultiAz"] != "false"
	if describesVolume && v != nil && v.multiAZ {
		v.failedOver = s.standbyMachines.Has(o.nodeID)
	}
	switch {
	case v == nil && (describesVolume || s.misdirected.Load()):
		return refuse(codes.NotFound, "the volume or the instance does not exist")
	case v == nil:
		return refuse(codes.Internal, "InvalidVolume.NotFound")
	case s.machines[o.nodeID] == cloud.Deleted:
		return refuse(codes.Internal, "IncorrectState: the instance is terminated")
	case v.on[o.nodeID] == attached:
		return succeed(o.fault.hold)
	case v.on[o.nodeID] == attaching && v.moving[o.nodeID].backdated:
		go s.begin(v, o.nodeID, detaching, detached, Fault{})()
		return refuse(codes.Internal, "stuck in attaching state")
	case v.on[o.nodeID] == attaching:
		first := v.moving[o.nodeID]
		return func() error { return first.await(o.ctx) }
	case v.on[o.nodeID] == detaching:
		// The driver waits for an attach that is not coming. Then it makes one, and reports a failure.
		first := v.moving[o.nodeID]
		return func() error {
			if err := first.await(o.ctx); err != nil {
				return err
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			if len(v.on) == 0 {
				go s.begin(v, o.nodeID, attaching, attached, Fault{})()
			}
			return status.Error(codes.Internal, "the volume was expected to be attached")
		}
	case o.singleNode && len(v.on) > 0:
		return refuse(codes.Internal, "VolumeInUse: the volume is attached to another instance")
	case s.full(o.nodeID):
		return refuse(codes.ResourceExhausted, "AttachmentLimitExceeded")
	default:
		return succeed(s.begin(v, o.nodeID, attaching, attached, o.fault))
	}
}

func (s *simulation) ec2Detach(o order) course {
	switch v := s.visible(o.handle); {
	case v == nil || v.on[o.nodeID] == detached:
		return succeed(o.fault.hold)
	case v.on[o.nodeID] == detaching:
		first := v.moving[o.nodeID]
		return func() error { return first.await(o.ctx) }
	default:
		return succeed(s.begin(v, o.nodeID, detaching, detached, o.fault))
	}
}

// serveEC2 answers DescribeVolumes and DescribeInstances, and returns the environment
// that points at it. A fault's RESOURCE_EXHAUSTED becomes throttling.
func (d *Driver) serveEC2(t tools.T) []string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = r.ParseForm() // a request without a form names no volume
		method, set, answer := Describe, "volumeSet", d.sim.describe
		if r.Form.Get("Action") == string(DescribeInstances) {
			method, set, answer = DescribeInstances, "reservationSet", d.sim.describeInstances
		}
		reply, err := serve(r.Context(), d, &Call{Method: method}, r.Form, answer)
		switch status.Code(err) {
		case codes.OK:
			fmt.Fprintf(w, "<%[1]sResponse><%[2]s>%[3]s</%[2]s></%[1]sResponse>", method, set, reply)
		case codes.PermissionDenied:
			ec2.Unauthorized.Write(w)
		case codes.ResourceExhausted:
			ec2.Throttled.Write(w)
		case codes.Unauthenticated:
			ec2.Denied.Write(w)
		default:
			ec2.Refusal{Status: http.StatusInternalServerError, Code: "InternalError"}.Write(w)
		}
	}))
	t.Cleanup(server.Close)
	return ec2.Env(server.URL)
}

// asked returns the IDs in a request's filter, as far as they are in the account.
func (s *simulation) asked(form url.Values, fault Fault) (ids []string, err error) {
	if s.revoked.Load() {
		return nil, status.Error(codes.Unauthenticated, "")
	}
	fault.hold()
	for n := 1; form.Has(fmt.Sprint("Filter.1.Value.", n)) && !s.misdirected.Load(); n++ {
		ids = append(ids, form.Get(fmt.Sprint("Filter.1.Value.", n)))
	}
	return ids, nil
}

func (s *simulation) describe(_ context.Context, form url.Values, fault Fault) (*strings.Builder, error) {
	handles, err := s.asked(form, fault)
	var items strings.Builder
	for _, handle := range handles {
		if phases, exists := s.phasesAt(handle, time.Now().Add(-fault.Age)); exists {
			fmt.Fprintf(&items, "<item><volumeId>%s</volumeId><availabilityZone>%s</availabilityZone><attachmentSet>", handle, s.getActiveZone(handle))
			for id, p := range phases {
				if p == detaching && s.jammed(handle) {
					p = "busy"
				}
				fmt.Fprintf(&items, "<item><instanceId>%s</instanceId><status>%s</status></item>", id, p)
			}
			items.WriteString("</attachmentSet></item>")
		}
	}
	return &items, err
}

func (s *simulation) jammed(handle string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.volumes[handle]
	return v != nil && v.stall != nil && v.stall.busy
}

var instances = map[cloud.State]ec2.Instance{
	cloud.Running:    {State: "running"},
	cloud.Stopped:    {State: "stopped", Reason: ec2.ShutDown},
	cloud.Hibernated: {State: "stopped", Reason: ec2.Hibernation},
	cloud.Deleted:    {State: "terminated", Reason: ec2.ShutDown},
}

func (s *simulation) describeInstances(_ context.Context, form url.Values, fault Fault) (*strings.Builder, error) {
	if s.instancesDenied.Load() {
		return nil, status.Error(codes.PermissionDenied, "")
	}
	ids, err := s.asked(form, fault)
	s.mu.Lock()
	defer s.mu.Unlock()
	var items strings.Builder
	for _, id := range ids {
		if i, exists := instances[s.machines[id]]; exists {
			fmt.Fprintf(&items, "<item><instancesSet><item><instanceId>%s</instanceId><instanceState><name>%s</name></instanceState>"+
				"<stateReason><code>%s</code></stateReason></item></instancesSet></item>", id, i.State, i.Reason)
		}
	}
	return &items, err
}
