package plugin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/util/retry"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
)

type allowResult struct {
	Items []allowance `json:"items"`
	inv   *diagnose.Inventory
}

type allowance struct {
	*diagnose.Item
	// Pods would lose the volume. PodsError says why they are unknown.
	Pods      []string `json:"pods"`
	PodsError string   `json:"podsError,omitempty"`
}

func (s *session) allowCommand() *cobra.Command {
	var node string
	var yes, dryRun, force bool
	cmd := &cobra.Command{
		Use:               "allow " + targetUsage + " | --node NAME",
		Short:             "Let the pending detaches of a volume or a node through, whatever the gate says",
		Args:              cobra.MaximumNArgs(2),
		ValidArgsFunction: s.completeTarget,
		RunE: func(cmd *cobra.Command, args []string) error {
			if (node == "") == (len(args) == 0) {
				return errors.New("name either a volume or --node")
			}
			if node != "" {
				args = []string{"node", node}
			}
			r, err := s.planAllow(cmd.Context(), args)
			if err != nil {
				return err
			}
			if !force {
				if err := r.rejectAdoptedRecords(); err != nil {
					return err
				}
			}
			r.warn(cmd.ErrOrStderr())
			if !dryRun {
				if !yes && !confirm(cmd.InOrStdin(), cmd.ErrOrStderr(), "Detach?") {
					return errNotConfirmed
				}
				err = s.allow(cmd.Context(), r)
			}
			return errors.Join(s.show(cmd.OutOrStdout(), r), err)
		},
	}
	cmd.Flags().StringVar(&node, "node", "", "Allow every pending detach from this node")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "Do not ask")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "Only say what would be detached")
	cmd.Flags().BoolVar(&force, "force", false, "Also override the gate for a record that an earlier allow wrote for an unaccounted attachment")
	return cmd
}

func (s *session) planAllow(ctx context.Context, args []string) (allowResult, error) {
	inv, err := s.inventory(ctx, "")
	if err != nil {
		return allowResult{}, err
	}
	target, err := s.target(ctx, inv, args)
	if err != nil {
		return allowResult{}, err
	}
	r := allowResult{inv: inv}
	// An override on a live VA would lie in wait for a wrong deletion. One on
	// a PV opens the gate for all of its records, on whichever node.
	pending := inv.Where(func(i *diagnose.Item) bool {
		return isDetachPending(inv, i) && slices.ContainsFunc(target.items, func(n *diagnose.Item) bool {
			return n.Object == i.Object && isDetachPending(inv, n)
		})
	})
	if len(pending) == 0 { // or a stray's record would come under the override
		pending = slices.DeleteFunc(target.items, func(i *diagnose.Item) bool { return i.State != diagnose.Stray })
	}
	for _, i := range pending {
		r.Items = append(r.Items, allowanceOf(inv, i))
	}
	if len(r.Items) == 0 {
		return r, fmt.Errorf("no detach is pending for %s, so there is nothing to allow", strings.Join(args, " "))
	}
	return r, nil
}

// isDetachPending is false for a record whose attachment a live VA has taken over, because the gate does not evaluate that record.
func isDetachPending(inv *diagnose.Inventory, i *diagnose.Item) bool {
	if i.State != diagnose.Kept {
		return i.State == diagnose.Held || i.State == diagnose.Detaching
	}
	return !slices.ContainsFunc(inv.OfVolume(i.ID()), func(other *diagnose.Item) bool {
		isLive := other.State == diagnose.Attached || other.State == diagnose.Attaching
		hasFinalizer := len(other.Object.GetFinalizers()) > 0
		return isLive && hasFinalizer && other.Node == i.Node && other.Target.NodeID == i.Target.NodeID
	})
}

// adoptionUIDPrefix starts the attachmentUID of a record that allow writes for an unaccounted attachment.
// The sidecar preserves that UID whenever it rewrites the record.
const adoptionUIDPrefix = "adopted-"

func isAdoptedRecord(i *diagnose.Item) bool {
	return i.State == diagnose.Kept && strings.HasPrefix(string(i.Target.UID), adoptionUIDPrefix)
}

// rejectAdoptedRecords keeps a repeated command from turning an adoption, which is safe, into an override.
func (r allowResult) rejectAdoptedRecords() error {
	var failures []error
	for _, a := range r.Items {
		if isAdoptedRecord(a.Item) {
			failures = append(failures, fmt.Errorf("%s already has a record from an earlier allow, and is detached once the gate finds it out of use. "+
				"Nothing was changed. To see what it waits for: kubectl holdfast explain pv/%s. "+
				"--force skips every check, even if the node has the volume mounted", a.Title(), a.Volume))
		}
	}
	return errors.Join(failures...)
}

func allowanceOf(inv *diagnose.Inventory, i *diagnose.Item) allowance {
	a, use := allowance{Item: i, Pods: []string{}}, inv.Use(i)
	id := inv.NodeID(i.Driver, i.Node)
	replaced := id != "" && i.Target.NodeID != "" && id != i.Target.NodeID
	for _, pod := range use.Pods {
		if !replaced || pod.MayRunOnInstance(replaced) { // any other only waits on the new machine
			a.Pods = append(a.Pods, pod.String())
		}
	}
	switch {
	case use.Err != nil:
		a.PodsError = use.Err.Error()
	case replaced:
		a.PodsError = fmt.Sprintf("it is on the node's former machine %s, for which no kubelet speaks", i.Target.NodeID)
	case len(a.Pods) == 0 && use.Node.InVolumesInUse:
		a.PodsError = "no pod wants it, but the node still lists it as in use"
	case len(a.Pods) == 0 && isAdoptedRecord(i):
		a.PodsError = "the attachment was unaccounted, so a pod that the API server does not have may use it"
	}
	return a
}

func (r allowResult) warn(w io.Writer) {
	for _, a := range r.Items {
		if a.State == diagnose.Stray {
			printLine(w, "%s would get a record, and be detached once the gate finds it out of use.", a.Title())
			continue
		}
		printLine(w, "%s would be detached.", a.Title())
		for _, pod := range a.Pods {
			printLine(w, "  Pod %s would lose its disk.", pod)
		}
		if a.PodsError != "" {
			printLine(w, "  It may be mounted: %s.", a.PodsError)
		} else if len(a.Pods) == 0 {
			printLine(w, "  No pod wants it there.")
		}
	}
}

var (
	errNotConfirmed = errors.New("not confirmed, so nothing was changed; --yes skips the question")
	errChanged      = errors.New("it has changed meanwhile; look at it again")
)

func confirm(in io.Reader, prompt io.Writer, question string) bool {
	fmt.Fprint(prompt, question+" [y/N] ")
	answer, _ := bufio.NewReader(in).ReadString('\n') // no answer is no
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}

func (s *session) allow(ctx context.Context, r allowResult) error {
	var failures []error
	done := map[types.UID]bool{}
	for n := range r.Items {
		a := &r.Items[n]
		if a.State == diagnose.Stray && done[a.Object.GetUID()] {
			failures = append(failures, fmt.Errorf("%s: one node at a time; allow it again once that detach is done", a.Title()))
			continue
		}
		if !done[a.Object.GetUID()] {
			if err := s.annotate(ctx, r.inv, a.Item); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", a.Title(), err))
				continue
			}
		}
		done[a.Object.GetUID()], a.Allowed = true, true
	}
	return errors.Join(failures...)
}

func (s *session) annotate(ctx context.Context, inv *diagnose.Inventory, i *diagnose.Item) (err error) {
	edit := kube.Edit{Set: map[string]string{api.AnnotationDetach: api.DetachAllow}}
	if i.State == diagnose.Stray {
		if edit, err = inv.Codec(i.Driver).Adoption(i.Target, adoptionUIDPrefix+uuid.NewUUID(), inv.PVs[i.Volume], inv.Now); err != nil {
			return err
		}
	}
	if i.VolumeAttachment == "" {
		err = retry.RetryOnConflict(retry.DefaultRetry, func() error { return s.editPV(ctx, i.Object, edit) })
	} else {
		// A live VA's hold can end during the prompt, and then no detach is pending.
		edit.IfUnchanged = i.Object.GetDeletionTimestamp() == nil
		err = patch(ctx, s.client.Storage.VolumeAttachments().Patch, i.Object, edit)
	}
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsInvalid(err) {
		return errChanged
	}
	return err
}

// editPV refuses a PV that may have a record which the operator was not told of. Its history, which the sidecar may be writing just now, does not count.
func (s *session) editPV(ctx context.Context, shown metav1.Object, edit kube.Edit) error {
	pvs := s.client.Core.PersistentVolumes()
	pv, err := pvs.Get(ctx, shown.GetName(), metav1.GetOptions{})
	if err != nil {
		return err
	}
	before, now := maps.Clone(shown.GetAnnotations()), maps.Clone(pv.Annotations)
	delete(before, api.AnnotationHistory)
	delete(now, api.AnnotationHistory)
	if pv.UID != shown.GetUID() || !maps.Equal(before, now) {
		return errChanged
	}
	edit.IfUnchanged = true
	return patch(ctx, pvs.Patch, pv, edit)
}

func (r allowResult) print(w io.Writer) {
	for _, a := range r.Items {
		if a.Allowed && a.State == diagnose.Stray {
			printLine(w, "%s: it has a record now, and is detached once the gate finds it out of use", a.Title())
		} else if a.Allowed {
			printLine(w, "%s: detach allowed", a.Title())
		}
	}
}
