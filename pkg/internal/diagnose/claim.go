package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// volumeOf returns a claim's volume, or why it has none.
func (inv *Inventory) volumeOf(ref api.Ref) (volume.Volume, *Cause) {
	claim, pv := inv.claims[ref], inv.pvOfClaim[ref]
	switch {
	case claim != nil:
		pv = inv.PVs[claim.Spec.VolumeName]
		if c := inv.ClaimTrouble(claim); c != nil {
			id := inv.idOfPV[claim.Spec.VolumeName]
			return volume.Volume{Driver: cmp.Or(id.Driver, claim.Annotations[annotationProvisioner]), Handle: id.Handle}, c
		}
	case inv.Unread[Claims] == nil:
		return volume.Volume{}, &Cause{Reason: NoClaim, Who: Operator, Message: "claim " + ref.String() + " does not exist", Next: "make the claim, or correct its name in the pod"}
	case pv == nil:
		return volume.Volume{}, &Cause{
			Reason: Unchecked, Who: Operator, Message: "no PersistentVolume is bound to claim " + ref.String() + ", and claims cannot be listed", Next: "kubectl describe pvc -n " + ref.Namespace + " " + ref.Name,
		}
	}
	source, _ := volume.FromPV(inv.idOfPV[pv.Name].Driver, pv) // one that no driver serves has no handle
	return source.Volume, nil
}

// ephemeralTrouble is for a claim that the controller manager is to make from the pod's template. Kubernetes takes no other.
func (inv *Inventory) ephemeralTrouble(pod *corev1.Pod, ref api.Ref) *Cause {
	ephemeral := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil && pod.Name+"-"+v.Name == ref.Name })
	switch claim := inv.claims[ref]; {
	case !ephemeral || inv.Unread[Claims] != nil:
	case claim == nil:
		return inv.upToControllerManager(NoClaim, "the controller manager has not made the pod's ephemeral claim "+ref.String(),
			"it does so within seconds. If not, mend the quota or the admission policy that refuses it. A claim made by hand would not do").about(pod.UID)
	case !metav1.IsControlledBy(claim, pod):
		return &Cause{
			Reason: NoClaim, Who: Operator, Message: "the pod's ephemeral volume needs the name " + ref.String() + ", which a claim has that is not this pod's",
			Next: "an earlier pod's claim goes by itself. Otherwise rename the pod or its volume, or delete that claim if its data can go",
		}
	}
	return nil
}

// bypassedScheduler goes by the claim's annotations, so that the plugin needs no right to StorageClasses.
func (inv *Inventory) bypassedScheduler(pod *corev1.Pod, ref api.Ref) *Cause {
	claim := inv.claims[ref]
	if pod.Spec.NodeName == "" || claim == nil || claim.DeletionTimestamp != nil || inv.controllerManagerIsDown() || ptr.Deref(claim.Spec.StorageClassName, "") == "" ||
		cmp.Or(claim.Spec.VolumeName, claim.Annotations[annotationProvisioner], claim.Annotations[annotationSelectedNode]) != "" {
		return nil
	}
	return &Cause{
		Reason: Unbound, Who: Operator, About: claim.UID, Message: "claim " + ref.String() + " is not bound to a volume, and no provisioner has been asked for one",
		Next: "if its StorageClass " + *claim.Spec.StorageClassName + " exists and has WaitForFirstConsumer, it waits for the scheduler, which the pod's nodeName bypasses: make the pod again with a nodeSelector instead",
	}
}

// ClaimTrouble says why no pod can start with a claim, or returns nil.
func (inv *Inventory) ClaimTrouble(claim *corev1.PersistentVolumeClaim) *Cause {
	name, pv := claim.Namespace+"/"+claim.Name, claim.Spec.VolumeName
	unbound := &Cause{
		Reason: Unbound, Who: Provisioner, About: claim.UID, Message: "claim " + name + " is not bound to a volume",
		Next: "kubectl describe pvc -n " + claim.Namespace + " " + claim.Name + " says what the provisioner or the controller manager waits for",
	}
	switch {
	case claim.DeletionTimestamp != nil:
		return &Cause{
			Reason: NoClaim, Who: Operator, Message: "claim " + name + " is being deleted, and no pod can start with it",
			Next: "it goes with its last pod. To keep the data, first set the reclaim policy of PersistentVolume " + cmp.Or(pv, "-") + " to Retain. Then delete the pod, and make the claim again",
		}
	case pv == "" && inv.controllerManagerIsDown():
		return inv.upToControllerManager(Unbound, unbound.Message, unbound.Next).about(claim.UID)
	case pv == "" && claim.Annotations[annotationProvisioner] != "":
		unbound.Message += ": the provisioner " + claim.Annotations[annotationProvisioner] + " has been asked for one"
		unbound.Next = "see that this provisioner runs, and read its log. kubectl describe pvc -n " + claim.Namespace + " " + claim.Name + " has its events"
		return unbound
	case pv == "":
		return unbound
	case inv.PVs[pv] == nil:
		return &Cause{
			Reason: NoVolume, Who: Operator, Message: "claim " + name + " names the PersistentVolume " + pv + ", which does not exist",
			Next: fmt.Sprintf("make that PersistentVolume again, with the disk's handle and claimRef: {namespace: %s, name: %s, uid: %s}", claim.Namespace, claim.Name, claim.UID),
		}
	case claim.Status.Phase != corev1.ClaimBound && reservedForAnother(inv.PVs[pv], claim):
		ref := inv.PVs[pv].Spec.ClaimRef
		unbound.Who, unbound.Message = Operator, fmt.Sprintf("claim %s names the PersistentVolume %s, whose claimRef is to another or an earlier claim, %s/%s", name, pv, ref.Namespace, ref.Name)
		unbound.Next = fmt.Sprintf(`if the data is this claim's: kubectl patch pv %s -p '{"spec":{"claimRef":{"namespace":%q,"name":%q,"uid":%q}}}'`, pv, claim.Namespace, claim.Name, claim.UID)
		return unbound
	case claim.Status.Phase != corev1.ClaimBound:
		return inv.upToControllerManager(Unbound, fmt.Sprintf("claim %s names the PersistentVolume %s, but is %s and not bound", name, pv, claim.Status.Phase),
			"it does so within 15 s. If not, mend what its warning on the claim names. Without one, read its log: an admission policy or its rights may stop it").about(claim.UID)
	}
	if id := inv.idOfPV[pv]; id.Driver != "" && id.Handle == "" {
		if _, err := volume.FromPV(id.Driver, inv.PVs[pv]); err != nil {
			return &Cause{Reason: NoVolume, Who: Operator, Message: "claim " + name + " has a volume that cannot be attached: " + err.Error(), Next: "its source is immutable: make that PersistentVolume and the claim again, with the reclaim policy Retain until then"}
		}
	}
	return nil
}

func reservedForAnother(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	ref := pv.Spec.ClaimRef
	// The controller manager fills in a missing UID only for a claim that was never bound.
	return ref != nil && (ref.Namespace != claim.Namespace || ref.Name != claim.Name || ref.UID != claim.UID && (ref.UID != "" || claim.Status.Phase == corev1.ClaimLost))
}
