package plugin

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/internal/access"
	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
)

// skipContainersAnnotation lists the containers to which the EKS webhook gives neither IRSA nor Pod Identity.
const skipContainersAnnotation = "eks.amazonaws.com/skip-containers"

func skipsAttacherCredentials(pod *corev1.Pod) bool {
	containerNames := strings.Split(pod.Annotations[skipContainersAnnotation], ",")
	return slices.ContainsFunc(containerNames, func(name string) bool { return strings.TrimSpace(name) == attacherName })
}

func (c *checkup) checkProbe(d *diagnose.Driver) {
	off := d.Report().Off[string(access.Probe)]
	switch cause := access.Cause(off.Cause); {
	case d.Probe == observe.Working:
		c.add("probe", "", "it answers, and sees our volumes")
	case d.Probe == observe.Untried:
		c.add("probe", "", "it has had no volume to ask about yet; kubectl holdfast drill makes one")
	case d.Probe == observe.Failing:
		c.add("probe", "Check the credentials and the endpoint. If the backend is only slow, raise --probe-deadline.", "it fails: %s", d.ProbeError)
		if d.Report().Config.SeesDetaching { // only the EC2 probe does
			c.checkSkipContainers()
		}
	case d.Probe == observe.Blind:
		c.add("probe", "Give the probe the driver's own region, project and credentials.", "it answers, but sees none of our volumes")
	case cause == access.ByCloud:
		c.add("probe", "The csi-attacher container needs the driver's AWS credentials, its region in AWS_REGION, and ec2:DescribeVolumes. "+
			"Its log has the error from AWS.", "there is none: %s", off.Why)
		c.checkSkipContainers()
	case cause == access.ByFlag:
		c.add("probe", "Set --detach-probe=auto.", "there is none: %s", off.Why)
	default:
		c.add("probe", "Use a driver release with ControllerGetVolume, if one exists. Without a probe, lost nodes are not freed early.",
			"there is none: %s", off.Why)
	}
}

// checkSkipContainers applies to every EC2 failure: the webhook also sets the region, and the node's role may cause a denial.
func (c *checkup) checkSkipContainers() {
	if len(c.podsSkippingAttacher) > 0 {
		c.add("probe", "Remove "+attacherName+" from that annotation in the pod template.",
			"%s: the annotation %s lists %s, so that container gets no AWS credentials from IRSA or Pod Identity",
			strings.Join(c.podsSkippingAttacher, ", "), skipContainersAnnotation, attacherName)
	}
}
