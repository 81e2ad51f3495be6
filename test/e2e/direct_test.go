package e2e

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/test/incident"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

// `make drivers` runs the same scripts on the real driver.

func newDirectWorld(t *testing.T) *world.World {
	t.Helper()
	w := newWorld(t, simdriver.CinderDirect)
	w.StartNodePlugin()
	return w
}

func TestDirectMode_HandBackReusesPublishContext(t *testing.T) {
	incident.HandBackDuringOperation(newDirectWorld(t))
}

func TestDirectMode_HandBackDoesNotExposeConnectionInfo(t *testing.T) {
	w := newDirectWorld(t)
	sidecar := w.Start(noWindow, "-v=5")
	pod := handedBack(w)
	w.AwaitEvent(pod.PodName, "HandedBack")
	annotationsWithRecord := pod.Volume.PV().Annotations
	pod.Attach()
	awaitNoRecord(w, pod.Volume)
	contains(t, fmt.Sprint(pod.VA().Status.AttachmentMetadata), simdriver.StoragePassword)

	events, err := w.Admin.CoreV1().Events("").List(w.Ctx(), metav1.ListOptions{})
	tools.Check(t, err)
	for name, text := range map[string]string{
		"the log":                            sidecar.Log(),
		"an event":                           fmt.Sprint(events.Items),
		"the PV's annotations":               fmt.Sprint(annotationsWithRecord, pod.Volume.PV().Annotations),
		"the VolumeAttachment's annotations": fmt.Sprint(pod.VA().Annotations),
	} {
		equal(t, "storage password in "+name, strings.Contains(text, simdriver.StoragePassword), false)
	}
}

func TestDirectMode_WaitsForVolumeMountedWithNoVA(t *testing.T) {
	incident.MountedWithNoVA(newDirectWorld(t))
}

func TestDirectMode_DoesNotRepairUnstagedVolume(t *testing.T) {
	incident.LateStage(newDirectWorld(t))
}

func TestDirectMode_AttachesAfterLeakedAttachmentIsDeleted(t *testing.T) {
	incident.NeverStaged(newDirectWorld(t))
}
