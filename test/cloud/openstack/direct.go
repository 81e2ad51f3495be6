package openstack

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/tools"
)

const (
	driverName          = "cinder.csi.openstack.org"
	connectorAnnotation = driverName + "/connector-properties"
)

// DirectStack is a Stack for the driver's --attach-mode=direct, in which Nova has no record of any attachment.
type DirectStack struct {
	*Stack
	// plane stores the Nodes and CSINodes that the driver reads. The driver outlives each trial's control plane.
	plane *controlplane.Plane
}

var (
	_ cloud.Real   = (*DirectStack)(nil)
	_ cloud.Direct = (*DirectStack)(nil)
)

// StartDirect starts a DirectStack that ends with the test.
func StartDirect(t tools.T) *DirectStack {
	t.Helper()
	return &DirectStack{Stack: Start(t), plane: controlplane.Start(t, controlplane.Options{NoControllerManager: true})}
}

// StartDriver runs cinder-csi-plugin's controller service in direct mode.
func (s *DirectStack) StartDriver(binary string) string {
	s.t.Helper()
	return s.startDriver(binary, "--attach-mode=direct", "--kubeconfig="+s.plane.Kubeconfig)
}

// getStoragePath returns a path in the state that files/storage.py shares:
//
//	exported/VOLUME/SERVER, which is empty until the attachment is completed
//	stalled/VOLUME/halfway
func (s *DirectStack) getStoragePath(elements ...string) string {
	return filepath.Join(s.settings.Dir, "storage", filepath.Join(elements...))
}

// NewMachine boots a server, and registers it as the node plugin would.
func (s *DirectStack) NewMachine() string {
	s.t.Helper()
	nodeID := s.createServer()
	// Registering during the boot gives the driver's informers time to receive the objects.
	s.SetRegistered(nodeID, true)
	s.awaitBoot(nodeID)
	return nodeID
}

// SetRegistered is cloud.Direct's.
func (s *DirectStack) SetRegistered(nodeID string, registered bool) {
	s.t.Helper()
	ctx := context.Background()
	nodes, csiNodes := s.plane.Admin.CoreV1().Nodes(), s.plane.Admin.StorageV1().CSINodes()
	var nodeErr, csiNodeErr error
	if registered {
		annotations := map[string]string{connectorAnnotation: fmt.Sprintf(`{"host":%q}`, nodeID)}
		_, nodeErr = nodes.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeID, Annotations: annotations}}, metav1.CreateOptions{})
		_, csiNodeErr = csiNodes.Create(ctx, &storagev1.CSINode{
			ObjectMeta: metav1.ObjectMeta{Name: nodeID},
			Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driverName, NodeID: nodeID}}},
		}, metav1.CreateOptions{})
	} else {
		nodeErr = nodes.Delete(ctx, nodeID, metav1.DeleteOptions{})
		csiNodeErr = csiNodes.Delete(ctx, nodeID, metav1.DeleteOptions{})
	}
	for _, err := range []error{nodeErr, csiNodeErr} {
		if !apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(err) {
			tools.Check(s.t, err)
		}
	}
}

type attachment struct{ ID, Instance string }

// Set creates and completes an attachment in Cinder, or deletes the volume's attachments to nodeID.
func (s *DirectStack) Set(handle, nodeID string, attached bool) {
	s.t.Helper()
	var listed struct{ Attachments []attachment }
	s.call(s.cinder, http.MethodGet, "/attachments?volume_id="+handle+"&instance_id="+nodeID, nil, &listed)
	if attached && len(listed.Attachments) == 0 {
		listed.Attachments = append(listed.Attachments, s.createAttachment(handle, nodeID, object{"host": nodeID}))
	}
	for _, each := range listed.Attachments {
		if attached {
			s.CompleteAttachment(handle, each.ID)
		} else {
			s.call(s.cinder, http.MethodDelete, "/attachments/"+each.ID, nil, nil)
		}
	}
}

// createAttachment only reserves the volume if connector is nil.
func (s *DirectStack) createAttachment(handle, nodeID string, connector object) attachment {
	s.t.Helper()
	var created struct{ Attachment attachment }
	request := object{"attachment": object{"volume_uuid": handle, "instance_uuid": nodeID, "connector": connector}}
	s.call(s.cinder, http.MethodPost, "/attachments", request, &created)
	return created.Attachment
}

// CompleteAttachment is cloud.Direct's.
func (s *DirectStack) CompleteAttachment(handle, attachmentID string) bool {
	s.t.Helper()
	path := "/attachments/" + attachmentID
	var found struct{ Attachment attachment }
	if attachmentID == "" || !s.find(s.cinder, path, &found) {
		return false
	}
	s.call(s.cinder, http.MethodPost, path+"/action", object{"os-complete": nil}, nil)
	// Unlike a write, Truncate does not recreate an export that has just been removed.
	err := os.Truncate(s.getStoragePath("exported", handle, found.Attachment.Instance), 1)
	if !errors.Is(err, fs.ErrNotExist) {
		tools.Check(s.t, err)
	}
	return err == nil
}

// IsStaged is cloud.Direct's.
func (s *DirectStack) IsStaged(handle, nodeID string) bool {
	export, err := os.Stat(s.getStoragePath("exported", handle, nodeID))
	return err == nil && export.Size() > 0
}

// Nodes returns the servers to which the storage exports a volume, including deleted ones.
func (s *DirectStack) Nodes(handle string) []string {
	s.t.Helper()
	return s.listNodeIDs(s.getStoragePath("exported", handle))
}

// Stall blocks the storage before it adds or removes an export of the volume.
func (s *DirectStack) Stall(handle string) (halfway func() bool, resume func()) {
	s.t.Helper()
	return s.createStall(s.getStoragePath("stalled", handle))
}

// StartOperation is cloud.Direct's. files/storage.py never finishes an extension or a backup.
func (s *DirectStack) StartOperation(handle string, status cloud.VolumeStatus) {
	s.t.Helper()
	switch status {
	case cloud.Extending:
		s.call(s.cinder, http.MethodPost, "/volumes/"+handle+"/action", object{"os-extend": object{"new_size": 2}}, nil)
	case cloud.BackingUp:
		s.call(s.cinder, http.MethodPost, "/backups", object{"backup": object{"volume_id": handle, "force": true}}, nil)
	case cloud.Reserved:
		s.createAttachment(handle, s.NewMachine(), nil)
	}
	if actual := s.volumeStatus(handle); actual != string(status) {
		s.t.Fatalf("volume %s has status %s, expected %s; %s", handle, actual, status, s.cinder.tail())
	}
}
