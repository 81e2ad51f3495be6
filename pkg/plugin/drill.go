package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

type drillResult struct {
	// Protected says that the volume stayed attached. Outcome is HandedBack, Held or Detached.
	Protected       bool    `json:"protected"`
	Outcome         string  `json:"outcome"`
	RecoverySeconds float64 `json:"recoverySeconds,omitempty"`
	Message         string  `json:"message"`
}

func (r drillResult) print(w io.Writer) { printLine(w, "%s", r.Message) }

// drill deletes the VA of a scratch pod. name is that of the pod and its claim.
type drill struct {
	*session
	name, class, image string
	size               resource.Quantity
	progress           io.Writer
}

func (s *session) drillCommand() *cobra.Command {
	d, size := &drill{session: s, name: "holdfast-drill-" + rand.String(8)}, resource.QuantityValue{Quantity: resource.MustParse("1Gi")}
	var (
		yes   bool
		limit time.Duration
	)
	cmd := &cobra.Command{
		Use:   "drill",
		Short: "Prove the protection: delete the VolumeAttachment of a scratch pod, and see what happens",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if d.class, d.size, d.progress = strings.TrimSpace(d.class), size.Quantity, cmd.ErrOrStderr(); limit <= 0 {
				return errors.New("--timeout must be more than 0")
			}
			class, err := d.chooseClass(cmd.Context())
			if err != nil {
				return err
			}
			d.class = class.Name
			printLine(d.progress, "This makes the pod and the claim %s/%s (%s of class %s), deletes that volume's VolumeAttachment, and then removes both, with the disk.",
				d.namespace, d.name, &d.size, d.class)
			if !yes && !confirm(cmd.InOrStdin(), d.progress, "Go on?") {
				return errNotConfirmed
			}
			r, err := d.runAndCleanUp(cmd.Context(), limit)
			if r.Outcome != "" {
				err = errors.Join(err, s.show(cmd.OutOrStdout(), r))
			}
			if err == nil && !r.Protected {
				err = errors.New("the volume was not protected; see kubectl holdfast doctor")
			}
			return err
		},
	}
	cmd.Flags().StringVar(&d.class, "storage-class", "", "The class of the scratch claim; the default is the cluster's")
	cmd.Flags().StringVar(&d.image, "image", "registry.k8s.io/pause:3.10", "The scratch pod's image, which only has to keep running")
	cmd.Flags().Var(&size, "size", "The size of the scratch claim")
	cmd.Flags().DurationVar(&limit, "timeout", 10*time.Minute, "When to give up, and clean up")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "Do not ask")
	return cmd
}

func (d *drill) runAndCleanUp(ctx context.Context, limit time.Duration) (drillResult, error) {
	// Signals stay caught to the end, so that a second Ctrl-C does not cut the cleanup short.
	running, release := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer release()
	running, cancel := context.WithTimeoutCause(running, limit, errors.New("--timeout has passed"))
	defer cancel()
	// A request that is cut short could land after the cleanup.
	making, made := context.WithTimeout(ctx, time.Minute)
	defer made()
	var r drillResult
	err := d.create(making)
	if err == nil {
		r, err = d.run(running)
	}
	ctx, cancel = context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if left := d.cleanUp(ctx); left != nil {
		return r, errors.Join(err, fmt.Errorf("cleaning up the pod and the claim %s/%s: %w", d.namespace, d.name, left))
	}
	printLine(d.progress, "Deleted the pod and the claim. The disk goes once its detach has passed the gate.")
	return r, err
}

// await polls until done. Only the end of ctx, or a volume that is not ours, ends it early.
func (d *drill) await(ctx context.Context, what string, done func(context.Context) (bool, error)) error {
	printLine(d.progress, "Waiting for %s.", what)
	var last error
	err := wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, func(ctx context.Context) (ok bool, _ error) {
		if ok, last = done(ctx); errors.Is(last, errNotScratch) {
			return false, last
		}
		return ok && last == nil, nil
	})
	if ctx.Err() != nil && err != nil {
		return errors.Join(fmt.Errorf("gave up waiting for %s: %w", what, context.Cause(ctx)), last)
	}
	return err
}

func (d *drill) run(ctx context.Context) (r drillResult, _ error) {
	var (
		pv  *corev1.PersistentVolume
		va  *storagev1.VolumeAttachment
		vas = d.client.Storage.VolumeAttachments()
	)
	if err := d.await(ctx, "the pod to run with its volume attached", func(ctx context.Context) (bool, error) {
		pod, err := d.client.Core.Pods(d.namespace).Get(ctx, d.name, metav1.GetOptions{})
		if err == nil {
			pv, err = d.scratchVolume(ctx)
		}
		if err != nil || pv == nil || pod.Status.Phase != corev1.PodRunning {
			return false, err
		}
		source, _ := volume.FromPV(volume.DriverOf(pv), pv) // without a handle, no VA is found
		va, err = vas.Get(ctx, volume.VAName(source.Driver, source.Handle, pod.Spec.NodeName), metav1.GetOptions{})
		return err == nil && va.Status.Attached && volume.PVName(va) == pv.Name, err
	}); err != nil {
		return r, err
	}

	deleted := time.Now()
	if err := vas.Delete(ctx, va.Name, *metav1.NewPreconditionDeleteOptions(string(va.UID))); err != nil {
		return r, err
	}
	printLine(d.progress, "Deleted VolumeAttachment %s, of PersistentVolume %s on node %s.", va.Name, pv.Name, va.Spec.NodeName)
	if err := d.await(ctx, "the attacher's answer", func(ctx context.Context) (_ bool, err error) {
		r, err = d.answer(ctx, va, pv)
		return r.Outcome != "", err
	}); err != nil || r.Outcome != "HandedBack" {
		return r, err
	}
	err := d.await(ctx, "a new VolumeAttachment", func(ctx context.Context) (bool, error) {
		again, err := vas.Get(ctx, va.Name, metav1.GetOptions{})
		return err == nil && again.UID != va.UID && again.Status.Attached, err
	})
	if err == nil {
		r.RecoverySeconds = time.Since(deleted).Seconds()
		r.Message += fmt.Sprintf(" A new VolumeAttachment was attached after %.1f s.", r.RecoverySeconds)
	}
	return r, err
}

// answer says what the attacher has done about the deletion, or nothing yet.
func (d *drill) answer(ctx context.Context, deleted *storagev1.VolumeAttachment, pv *corev1.PersistentVolume) (drillResult, error) {
	va, err := d.client.Storage.VolumeAttachments().Get(ctx, deleted.Name, metav1.GetOptions{})
	if err == nil && va.UID == deleted.UID {
		if va.Annotations[api.AnnotationHeld] != string(api.InUse) {
			return drillResult{}, nil
		}
		return drillResult{Protected: true, Outcome: "Held", Message: "Protected: the detach is held as InUse. It was not handed back, so new mounts would fail until the pod stops."}, nil
	}
	kept := false
	if err == nil || apierrors.IsNotFound(err) {
		kept, err = d.hadRecord(ctx, pv)
	}
	switch {
	case err != nil:
		return drillResult{}, err
	case kept:
		return drillResult{Protected: true, Outcome: "HandedBack", Message: "Protected: the deletion was handed back, and the volume stayed attached."}, nil
	}
	return drillResult{Outcome: "Detached", Message: "NOT protected: the attacher let the VolumeAttachment go, and so detached the volume under its running pod."}, nil
}

// hadRecord replays the PV from this version to its present one, because a hand-back's record may last only for milliseconds.
func (d *drill) hadRecord(ctx context.Context, pv *corev1.PersistentVolume) (bool, error) {
	pvs := d.client.Core.PersistentVolumes()
	present, err := pvs.Get(ctx, pv.Name, metav1.GetOptions{})
	if err != nil || present.ResourceVersion == pv.ResourceVersion {
		return false, err
	}
	changes, err := pvs.Watch(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("metadata.name", pv.Name).String(), ResourceVersion: pv.ResourceVersion, TimeoutSeconds: new(int64(5)),
	})
	if err != nil {
		return false, err
	}
	defer changes.Stop()
	for change := range changes.ResultChan() {
		changed, ok := change.Object.(*corev1.PersistentVolume)
		if !ok {
			return false, apierrors.FromObject(change.Object)
		}
		if kept := len(api.Records(changed.Annotations)) > 0; kept || changed.ResourceVersion == present.ResourceVersion {
			return kept, nil
		}
	}
	return false, errors.New("the watch of the PersistentVolume has ended early")
}
