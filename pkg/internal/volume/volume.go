// Package volume resolves PersistentVolumes and VolumeAttachments into what a
// driver needs. It translates in-tree sources, and reads nothing by itself.
package volume

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	translation "k8s.io/csi-translation-lib"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

var translator = translation.New()

// Volume is what identifies a volume to its driver and to pods.
type Volume struct {
	Driver string
	Handle string
	// Claim and Secret are nil if there is none.
	Claim, Secret *api.Ref
	MultiNode     bool
	Migrated      bool
}

// Source is a Volume with the spec that Publish needs. Spec.CSI is set.
type Source struct {
	Volume
	Spec *corev1.PersistentVolumeSpec
}

// DriverOf returns the CSI driver that serves the PV, or "".
func DriverOf(pv *corev1.PersistentVolume) string {
	if pv.Spec.CSI != nil {
		return pv.Spec.CSI.Driver
	}
	plugin, err := translator.GetInTreePluginNameFromSpec(pv, nil)
	if err != nil {
		return ""
	}
	driver, _ := translator.GetCSINameFromInTreeName(plugin) // the error means "", as documented above
	return driver
}

// IsMigrated reports whether the driver replaces an in-tree plugin.
func IsMigrated(driver string) bool { return translator.IsMigratedCSIDriverByName(driver) }

// FromPV resolves a PV of the given driver.
func FromPV(driver string, pv *corev1.PersistentVolume) (Source, error) {
	name, migrated := pv.Name, translator.IsPVMigratable(pv)
	if migrated {
		var err error
		if pv, err = translator.TranslateInTreePVToCSI(klog.Background(), pv); err != nil {
			return Source{}, fmt.Errorf("translating PersistentVolume %s: %w", name, err)
		}
	}
	source, err := fromSpec(driver, &pv.Spec, migrated)
	if err != nil {
		return Source{}, fmt.Errorf("PersistentVolume %s: %w", name, err)
	}
	return source, nil
}

// FromVA resolves the source of a VA. pv is the PV that it names, or nil.
func FromVA(va *storagev1.VolumeAttachment, pv *corev1.PersistentVolume) (Source, error) {
	switch {
	case va.Spec.Source.InlineVolumeSpec != nil:
		source, err := fromSpec(va.Spec.Attacher, va.Spec.Source.InlineVolumeSpec, true)
		if err != nil {
			return Source{}, fmt.Errorf("inlineVolumeSpec: %w", err)
		}
		return source, nil
	case pv == nil:
		return Source{}, fmt.Errorf("PersistentVolume %q does not exist", PVName(va))
	}
	return FromPV(va.Spec.Attacher, pv)
}

func fromSpec(driver string, spec *corev1.PersistentVolumeSpec, migrated bool) (Source, error) {
	switch {
	case spec.CSI == nil:
		return Source{}, errors.New("it is not a CSI volume, nor one that can be translated")
	case spec.CSI.Driver != driver:
		return Source{}, fmt.Errorf("it belongs to driver %q, not %q", spec.CSI.Driver, driver)
	case spec.CSI.VolumeHandle == "":
		return Source{}, errors.New("it has no volume handle")
	}
	v := Volume{
		Driver:    driver,
		Handle:    spec.CSI.VolumeHandle,
		Migrated:  migrated,
		MultiNode: slices.Contains(spec.AccessModes, corev1.ReadWriteMany) || slices.Contains(spec.AccessModes, corev1.ReadOnlyMany),
	}
	if ref := spec.ClaimRef; ref != nil && ref.Namespace != "" && ref.Name != "" {
		v.Claim = &api.Ref{Namespace: ref.Namespace, Name: ref.Name}
	}
	if ref := spec.CSI.ControllerPublishSecretRef; ref != nil {
		v.Secret = &api.Ref{Namespace: ref.Namespace, Name: ref.Name}
	}
	return Source{Volume: v, Spec: spec}, nil
}

// PVName returns the PV that a VA names, or "" for an inline volume.
func PVName(va *storagev1.VolumeAttachment) string {
	if name := va.Spec.Source.PersistentVolumeName; name != nil {
		return *name
	}
	return ""
}

// IsInline reports whether a pod's volume is of an in-tree kind that a CSI driver serves, even if its ID is wrong.
func IsInline(v corev1.Volume) bool { return translator.IsInlineMigratable(&v) }

// Inline resolves a pod's in-tree volume, if a driver serves it.
func Inline(namespace string, v *corev1.Volume) (Volume, bool) {
	if !translator.IsInlineMigratable(v) {
		return Volume{}, false
	}
	pv, err := translator.TranslateInTreeInlineVolumeToCSI(klog.Background(), v, namespace)
	if err != nil {
		return Volume{}, false
	}
	source, err := fromSpec(pv.Spec.CSI.Driver, &pv.Spec, true)
	return source.Volume, err == nil
}

// UniqueName is the volume's entry in a Node's status.volumesInUse.
func (v Volume) UniqueName() corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + v.Driver + "^" + v.Handle)
}
